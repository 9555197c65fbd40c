#include "program/linear.h"

namespace sayso {

constexpr int kRowsWorthDividing = 32;

bool Linear::is_independent_of(const Operands& other) const {
    const auto disturbs = [](const Operands& a, const Operands& b) {
        return a.out == b.in || a.out == b.gate || a.out == b.out;
    };
    return std::none_of(operands_.begin(), operands_.end(), [&](const Operands& ours) {
        return disturbs(ours, other) || disturbs(other, ours);
    });
}

void Linear::add(const Projection& projection, const Operands& operands) {
    for (int index = 0; index * kBlockSize < projection.weight.outputs; ++index)
        units_.push_back({int(projections_.size()), index});
    projections_.push_back(projection);
    operands_.push_back(operands);
}

void Linear::select(const std::vector<int>& indexes) {
    units_.clear();
    for (const int index : indexes) units_.push_back({0, index});
}

const uint8_t* Linear::weights_of(int unit) const {
    const Matrix& matrix = projections_[units_[unit].projection].weight;
    return matrix.panels + units_[unit].index * matrix.unit_bytes;
}

// Many rows are divided between the threads, which keeps each row in one core's cache from one
// operation to the next. Few rows are not, so that each weight is read from memory once.
int Linear::slices(const Step& step) const {
    const int threads = step.pool.threads();
    const int to_keep_busy = std::min(2 * threads / int(units_.size()), step.rows() / 12);
    return std::max({1, std::min(threads, step.rows() / kRowsWorthDividing), to_keep_busy});
}

const uint8_t* Linear::weights_after(int task, int tasks, const Step& step) const {
    const Pool& pool = step.pool;
    const int thread = int((int64_t(task + 1) * pool.threads() - 1) / tasks);
    if (task + 1 < pool.first_task(thread + 1, tasks))
        return weights_of((task + 1) % units_.size());
    const int units = int(next_->units_.size());
    return next_->weights_of(pool.first_task(thread, units * next_->slices(step)) % units);
}

void Linear::run(Step& step) {
    for (size_t i = 0; i < projections_.size(); ++i) {
        Projection& projection = projections_[i];
        const auto [in, gate, out] = operands_[i];
        projection.in = in->rows;
        projection.gate = rows_of(gate);
        projection.out =
            out ? out->rows : Rows{step.logits, nullptr, padded(projection.weight.outputs)};
    }
    const int units = int(units_.size()), rows = step.rows(), parts = slices(step);
    const bool is_adapted = !step.adapted.empty() && updates_.narrow(step);
    step.lease->run(units * parts, [&](int task) {
        const Unit& unit = units_[task % units];
        const int slice = task / units;
        ProductTask part{rows * slice / parts, rows * (slice + 1) / parts, unit.index,
                         unit.index * kBlockSize, weights_after(task, units * parts, step)};
        if (is_adapted) updates_.widen(step, unit.projection, part);
        step.kernels.project(projections_[unit.projection], part);
    });
}

}  // namespace sayso
