#include "program/attend.h"

#include <numeric>

namespace sayso {

constexpr int kMinSpansPerPiece = 2;

KvLayer StoreKv::located(const Step& step) const {
    const Cache::Piece& piece = step.cache.piece(piece_);
    KvLayer layer = layer_;
    layer.cache = step.cache.block(0) + piece.offset;
    layer.page_blocks = step.cache.layout().blocks[piece.kind];
    layer.block = piece.block;
    layer.block_bytes = step.cache.layout().block_bytes;
    layer.places = step.places.data();
    return layer;
}

void StoreKv::run(Step& step) {
    const KvStore store{located(step), heads_.transform(), value_heads_.transform(), key_.rows,
                        value_.rows};
    step.for_each_row([&](int row) { step.kernels.store_row(store, row); });
}

// To the kernel this is attention with no causal mask, in which each row has an end of its own.
void Attend::bound_rows(const Step& step) {
    bounded_ = step.places;
    for (Place& place : bounded_) {
        const Feed& feed = step.feeds[place.feed];
        int end = place.position - feed.start;
        auto given = std::lower_bound(feed.given.begin(), feed.given.end(), end);
        for (; given != feed.given.end() && *given == end; ++given) ++end;
        place.feed_end = std::max(place.position + 1, feed.start + end);
    }
    attention_.layer.places = bounded_.data();
    attention_.causal = false;
}

// Rows that begin on the same page go together, so that a shared prefix is read once for them all.
void Attend::plan(const Step& step) {
    const int window = attention_.layer.window;
    const auto first_page = [&](int row) { return step.places[row].tables[window > 0].blocks[0]; };
    order_.resize(step.rows());
    std::iota(order_.begin(), order_.end(), 0);
    std::sort(order_.begin(), order_.end(), [&](int a, int b) {
        return std::pair(first_page(a), a) < std::pair(first_page(b), b);
    });

    const int most_rows = kMaxQueries / attention_.task_heads;
    tasks_.clear();
    for (int first = 0, end = 0; first < step.rows(); first = end) {
        int lowest = step.places[order_[first]].position, highest = 0;
        for (; end < std::min(step.rows(), first + most_rows) &&
               first_page(order_[end]) == first_page(order_[first]);
             ++end) {
            const Place& place = attention_.layer.places[order_[end]];
            lowest = std::min(lowest, place.position);
            highest = std::max(highest, attention_.causal ? place.position + 1 : place.feed_end);
        }
        const int start = window ? std::max(0, lowest + 1 - window) : 0;
        for (int head = 0; head < attention_.heads; head += attention_.task_heads)
            tasks_.push_back({order_.data() + first, end - first, head, start / kSpan,
                              (highest + kSpan - 1) / kSpan, nullptr});
    }
}

void Attend::run(Step& step) {
    attention_.layer = operands_.source->located(step);
    attention_.transform = operands_.heads.transform();
    attention_.query = operands_.query->rows;
    attention_.latent_query = rows_of(operands_.latent_query);
    attention_.gate = rows_of(operands_.gate);
    attention_.out = operands_.out->rows;

    if (bidirectional_in_given_) bound_rows(step);
    plan(step);
    int spans = 0;
    for (const AttentionTask& task : tasks_)
        spans = std::max(spans, task.end_span - task.first_span);
    const int tasks = int(tasks_.size()), threads = step.pool.threads();
    const bool uneven = tasks < 4 * threads && tasks % threads != 0;
    const bool fits = step.rows() * attention_.heads <= SplitScratch::kQueries;
    if (uneven && fits && spans >= 2 * kMinSpansPerPiece) return run_split(step, spans);
    step.lease->run(tasks, [&](int task) { step.kernels.attend(attention_, tasks_[task]); });
}

// With too few tasks to go round, threads take runs of spans, and the results merge afterwards. A
// context whose results do not all fit takes several waves.
void Attend::run_split(Step& step, int spans) {
    const int per_wave = SplitScratch::kResults / (step.rows() * attention_.heads);
    for (int done = 0; done < spans; done += per_wave) {
        pieces_.clear(), merges_.clear();
        SpanResult* results = scratch_->results;
        Merged* merged = scratch_->merged;
        for (const AttentionTask& task : tasks_) {
            const int queries = task.row_count * attention_.task_heads;
            const int first = task.first_span + done;
            const int count = std::min(per_wave, task.end_span - first), end = first + count;
            if (count > 0) {
                const int parts = std::clamp(count / kMinSpansPerPiece, 1, step.pool.threads());
                for (int part = 0; part < parts; ++part) {
                    const int from = count * part / parts, to = count * (part + 1) / parts;
                    pieces_.push_back({task.rows, task.row_count, task.first_head, first + from,
                                       first + to, results + from * queries});
                }
                for (int q = 0; q < queries; ++q)
                    merges_.push_back({task.rows[q / attention_.task_heads],
                                       task.first_head + q % attention_.task_heads, first, end,
                                       results + q, queries, merged + q, done == 0,
                                       end == task.end_span});
                results += count * queries;
            }
            merged += queries;
        }
        step.pool.run(int(pieces_.size()),
                      [&](int piece) { step.kernels.attend(attention_, pieces_[piece]); });
        step.pool.run(int(merges_.size()),
                      [&](int merge) { step.kernels.merge_spans(attention_, merges_[merge]); });
    }
}

}  // namespace sayso
