#include "program/experts.h"

#include <cmath>

namespace sayso {

// Best first. Ties go to the lower number.
void Experts::choose(const float* merits, int count, int used, Choice* chosen) {
    for (int expert = 0; expert < count; ++expert) {
        if (expert >= used && !(merits[expert] > chosen[used - 1].weight)) continue;
        int rank = std::min(expert, used - 1);
        for (; rank > 0 && merits[expert] > chosen[rank - 1].weight; --rank)
            chosen[rank] = chosen[rank - 1];
        chosen[rank] = {expert, merits[expert]};
    }
}

void Experts::keep_best_groups(float* merits) const {
    const int groups = routing_.groups, size = routing_.experts / groups;
    float sums[kMaxExpertsUsed];
    Choice best[kMaxExpertsUsed];
    for (int group = 0; group < groups; ++group) {
        choose(merits + group * size, size, 2, best);
        sums[group] = best[0].weight + best[1].weight;
    }
    choose(sums, groups, groups, best);
    for (int rank = routing_.groups_used; rank < groups; ++rank)
        std::fill_n(merits + best[rank].expert * size, size, -INFINITY);
}

void Experts::route(const float* scores, Choice* chosen) const {
    const Routing& r = routing_;
    const auto sigmoid = [](float score) { return 1 / (1 + std::exp(-score)); };
    float merits[kMaxExperts];
    for (int expert = 0; expert < r.experts; ++expert) {
        merits[expert] = r.sigmoid ? sigmoid(scores[expert]) : scores[expert];
        if (r.choice_bias) merits[expert] += r.choice_bias[expert];
    }
    if (r.groups_used < r.groups) keep_best_groups(merits);
    choose(merits, r.experts, r.used, chosen);

    const float top = scores[chosen[0].expert];
    const auto share = [&](int expert) {
        return r.sigmoid ? sigmoid(scores[expert]) : std::exp(scores[expert] - top);
    };
    float total = 1e-20f;  // every sigmoid may be 0
    if (r.renormalize)
        for (int i = 0; i < r.used; ++i) total += share(chosen[i].expert);
    else if (r.sigmoid)
        total = 1;
    else
        for (int expert = 0; expert < r.experts; ++expert) total += share(expert);
    for (int i = 0; i < r.used; ++i) {
        const int expert = chosen[i].expert;
        chosen[i].weight = share(expert) / total * (r.scales ? r.scales[expert] : 1);
    }
}

void Experts::group_by_expert() {
    next_rows_.assign(routing_.experts, 0);
    for (const Choice& choice : choices_) ++next_rows_[choice.expert];
    groups_.clear();
    for (int expert = 0, row = 0; expert < routing_.experts; ++expert) {
        const int count = std::exchange(next_rows_[expert], row);
        if (count) groups_.push_back({expert, row, row + count});
        row += count;
    }
    tokens_.resize(choices_.size());
    weights_.resize(choices_.size());
    for (size_t i = 0; i < choices_.size(); ++i) {
        const int row = next_rows_[choices_[i].expert]++;
        tokens_[row] = int(i) / routing_.used, weights_[row] = choices_[i].weight;
    }
}

void Experts::widen(Step& step) {
    widen_.in = operands_.in->rows, widen_.out = operands_.inner->rows;
    const int units = widen_.out.stride / kBlockSize, tasks = int(groups_.size()) * units;
    const auto unit_of = [&](int task) {
        return groups_[task / units].expert * units + task % units;
    };
    step.pool.run(tasks, [&](int task) {
        const Group& group = groups_[task / units];
        const Matrix& matrix = widen_.weight;
        const uint8_t* next =
            task + 1 < tasks ? matrix.panels + unit_of(task + 1) * matrix.unit_bytes : nullptr;
        step.kernels.project(widen_, {group.first_row, group.end_row, unit_of(task),
                                      task % units * kBlockSize, next, tokens_.data()});
    });
}

// A task takes a few columns through every expert, which fixes the order of each sum.
void Experts::narrow(Step& step) {
    constexpr int kMostUnits = 4;  // whose outputs stay in a core's cache
    narrow_.in = operands_.inner->rows, narrow_.out = operands_.out->rows;
    const int units = narrow_.out.stride / kBlockSize;
    const int run = std::clamp(units / (4 * step.pool.threads()), 1, kMostUnits);
    step.pool.run((units + run - 1) / run, [&](int task) {
        const int first = task * run, end = std::min(units, first + run);
        for (int row = 0; !accumulate_ && row < step.rows(); ++row) {
            float* values = narrow_.out.values + size_t(row) * narrow_.out.stride;
            std::fill(values + first * kBlockSize, values + end * kBlockSize, 0.0f);
        }
        const Matrix& matrix = narrow_.weight;
        for (size_t g = 0; g < groups_.size(); ++g) {
            const Group& group = groups_[g];
            const int afterwards = g + 1 < groups_.size() ? groups_[g + 1].expert * units + first
                                                          : groups_[0].expert * units + end % units;
            for (int column = first; column < end; ++column) {
                const int unit = group.expert * units + column;
                const uint8_t* next =
                    matrix.panels + (column + 1 < end ? unit + 1 : afterwards) * matrix.unit_bytes;
                step.kernels.project(
                    narrow_, {group.first_row, group.end_row, unit, column * kBlockSize, next,
                              nullptr, tokens_.data(), weights_.data()});
            }
        }
    });
}

void Experts::run(Step& step) {
    const Rows& scores = operands_.scores->rows;
    choices_.resize(size_t(step.rows()) * routing_.used);
    step.for_each_row([&](int row) {
        route(scores.values + size_t(row) * scores.stride, &choices_[size_t(row) * routing_.used]);
    });
    group_by_expert();
    widen(step);
    narrow(step);
}

}  // namespace sayso
