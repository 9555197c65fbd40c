#include "program/updates.h"

namespace sayso {
namespace {

constexpr int kRowsInTask = 24;

Projection plain(const Matrix& weight, float scale, bool accumulate) {
    Projection projection{};
    projection.weight = weight, projection.scale = scale, projection.accumulate = accumulate;
    return projection;
}

void make_room(Step& step, size_t values) {
    step.low_values.resize(std::max(step.low_values.size(), values));
    step.low_blocks.resize(step.low_values.size() / kBlockSize);
}

// Rows between an update's two matrices, in the form in which the second reads them.
Rows low_rows(Step& step, size_t first_value, const Matrix& up) {
    if (is_quantized(up.type))
        return {nullptr, step.low_blocks.data() + first_value / kBlockSize, up.inputs};
    return {step.low_values.data() + first_value, nullptr, up.inputs};
}

}  // namespace

void Updates::add(const Update& update, const Buffer& in, int product, bool is_up) {
    entries_.push_back({update.adapter, &in, product, is_up,
                        plain(update.down, update.scale, false), plain(update.up, 1, true)});
}

bool Updates::narrow(Step& step) {
    in_use_.clear();
    size_t values = 0;
    for (Entry& entry : entries_) {
        if (const AdaptedRows* adapted = step.rows_with(entry.adapter)) {
            in_use_.push_back(&entry);
            values += adapted->rows.size() * entry.up.weight.inputs;
        }
    }
    if (in_use_.empty()) return false;
    make_room(step, values);

    tasks_.clear();
    size_t first_value = 0;
    for (Entry* entry : in_use_) {
        const std::vector<int>& rows = step.rows_with(entry->adapter)->rows;
        const int count = int(rows.size()), rank = entry->up.weight.inputs;
        entry->down.in = entry->in->rows;
        entry->down.out = entry->up.in = low_rows(step, first_value, entry->up.weight);
        first_value += size_t(count) * rank;
        for (int first = 0; first < count; first += kRowsInTask)
            for (int column = 0; column < rank; column += kBlockSize)
                tasks_.push_back({entry,
                                  {first, std::min(count, first + kRowsInTask), column / kBlockSize,
                                   column, nullptr, rows.data()}});
    }
    step.pool.run(int(tasks_.size()), [&](int task) {
        step.kernels.project(tasks_[task].entry->down, tasks_[task].part);
    });
    return true;
}

void Updates::widen(const Step& step, int product, ProductTask& task) const {
    thread_local std::vector<float> sums[2];
    for (const Entry* entry : in_use_) {
        if (entry->product != product) continue;
        const auto& [rows, scales] = *step.rows_with(entry->adapter);
        const auto place_of = [&rows = rows](int row) {
            return int(std::lower_bound(rows.begin(), rows.end(), row) - rows.begin());
        };
        const int first = place_of(task.first_row), end = place_of(task.end_row);
        if (first == end) continue;

        std::vector<float>& sum = sums[entry->is_up];
        if (const float*& addends = entry->is_up ? task.up_addends : task.addends; !addends) {
            sum.resize(std::max(sum.size(), size_t(task.end_row) * kBlockSize));
            // Adding minus zero changes no bit, so a row with no adapter stays as it would be.
            std::fill(sum.data() + task.first_row * kBlockSize,
                      sum.data() + task.end_row * kBlockSize, -0.0f);
            addends = sum.data();
        }
        Projection up = entry->up;
        up.out = {sum.data(), nullptr, kBlockSize};
        step.kernels.project(
            up, {first, end, task.unit, 0, nullptr, nullptr, rows.data(), scales.data()});
    }
}

void add_to_embeddings(Step& step, const Update& update, const Rows& out) {
    const AdaptedRows* adapted = step.rows_with(update.adapter);
    if (!adapted) return;
    const int count = int(adapted->rows.size());
    make_room(step, size_t(count) * update.up.inputs);
    Projection up = plain(update.up, 1, true);
    up.in = low_rows(step, 0, update.up), up.out = out;
    for (int i = 0; i < count; ++i)
        step.kernels.embed(update.down, step.places[adapted->rows[i]].token, update.scale, false,
                           up.in, i);
    step.pool.run(out.stride / kBlockSize, [&](int unit) {
        step.kernels.project(up, {0, count, unit, unit * kBlockSize, nullptr, nullptr,
                                  adapted->rows.data(), adapted->scales.data()});
    });
}

}  // namespace sayso
