#include "program/attend.h"

#include <numeric>

namespace sayso {
namespace {

constexpr int kMinSpansPerPiece = 2;
constexpr size_t kMaxSplitResults = 16384;

template <class Item>
Item* at_least(std::vector<Item>& items, size_t count) {
    if (items.size() < count) items.resize(count);
    return items.data();
}

}  // namespace

// Rows that begin on the same page go together, so that a shared prefix is read once for them all.
void Attend::plan(const Step& step) {
    const auto first_page = [&](int row) { return step.places[row].pages[0]; };
    order_.resize(step.rows());
    std::iota(order_.begin(), order_.end(), 0);
    std::sort(order_.begin(), order_.end(), [&](int a, int b) {
        return std::pair(first_page(a), a) < std::pair(first_page(b), b);
    });

    const int most_rows = kMaxQueries / (attention_.heads / attention_.kv_heads);
    tasks_.clear();
    for (int first = 0, end = 0; first < step.rows(); first = end) {
        int lowest = step.places[order_[first]].position, highest = 0;
        for (; end < std::min(step.rows(), first + most_rows) &&
               first_page(order_[end]) == first_page(order_[first]);
             ++end) {
            lowest = std::min(lowest, step.places[order_[end]].position);
            highest = std::max(highest, step.places[order_[end]].visible_end);
        }
        const int start = attention_.window ? std::max(0, lowest + 1 - attention_.window) : 0;
        for (int kv_head = 0; kv_head < attention_.kv_heads; ++kv_head)
            tasks_.push_back({order_.data() + first, end - first, kv_head, start / kSpan,
                              (highest + kSpan - 1) / kSpan, nullptr});
    }
}

void Attend::run(Step& step) {
    const size_t queries = size_t(step.rows()) * attention_.heads;
    attention_.query_codes = at_least(scratch_.query_codes, queries * attention_.head_size);
    attention_.query_scales = at_least(scratch_.query_scales, queries);
    attention_.out = out_.rows;
    attention_.cache = step.cache + page_offset_;
    attention_.page_bytes = step.page_bytes;
    attention_.places = step.places.data();
    step.for_each_row([&](int row) { step.kernels.store_row(attention_, row); });

    plan(step);
    int spans = 0;
    for (const AttentionTask& task : tasks_) spans = std::max(spans, task.end_span);
    const int tasks = int(tasks_.size()), threads = step.pool.threads();
    const bool uneven = tasks < 4 * threads && tasks % threads != 0;
    const int pieces = std::min(threads, spans / kMinSpansPerPiece);
    if (uneven && pieces > 1 && queries * spans <= kMaxSplitResults) return run_split(step, pieces);
    step.pool.run(tasks, [&](int task) { step.kernels.attend(attention_, tasks_[task]); });
}

// With too few tasks to go round, threads take runs of spans, and the results merge afterwards.
void Attend::run_split(Step& step, int pieces) {
    const auto size = [&](const AttentionTask& task) {
        return size_t(task.end_span) * task.row_count * (attention_.heads / attention_.kv_heads);
    };
    size_t total = 0;
    for (const AttentionTask& task : tasks_) total += size(task);
    SpanResult* results = at_least(scratch_.results, total);
    for (AttentionTask& task : tasks_) {
        task.results = results;
        results += size(task);
    }
    step.pool.run(int(tasks_.size()) * pieces, [&](int index) {
        AttentionTask piece = tasks_[index / pieces];
        const int first = piece.first_span, spans = piece.end_span - first, part = index % pieces;
        piece.first_span = first + spans * part / pieces;
        piece.end_span = first + spans * (part + 1) / pieces;
        step.kernels.attend(attention_, piece);
    });
    step.pool.run(int(tasks_.size()),
                  [&](int task) { step.kernels.merge_spans(attention_, tasks_[task]); });
}

}  // namespace sayso
