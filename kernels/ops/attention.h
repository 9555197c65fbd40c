// Attention in fixed spans of positions. A span's result depends on one query and one page alone,
// and results merge in position order, whichever thread or tile computed them.
#pragma once

#include "ops/kv_cache.h"

namespace sayso::SAYSO_ISA {

constexpr int kTileQueries = 6;
constexpr int kSpanVectors = kSpan / kLanes;

struct Query {
    const int16_t* codes;
    float scale;
    int first;  // visible positions
    int end;
    const Place* place;
    int row;
    int head;
    const int16_t* latent_codes = nullptr;
    float latent_scale = 0;

    bool sees(int span) const { return first < (span + 1) * kSpan && span * kSpan < end; }
};

// out[q][column] = the sum over steps of left[q][step] . right[step][column], each an int16 pair.
// `ahead` is the distance to the same place in the page that comes next, or 0.
template <int Q, int V = kAttentionVectors>
SAYSO_INLINE void multiply_pairs(const int16_t* const* left, const int32_t* right, int steps,
                                 int columns, int32_t* const* out, ptrdiff_t ahead,
                                 int column = 0) {
    for (; column + V * kLanes <= columns; column += V * kLanes) {
        Ints sums[Q][V] = {};
        for (int step = 0; step < steps; ++step) {
            const int32_t* line = right + step * columns + column;
            Ints loaded[V];
            SAYSO_UNROLL
            for (int v = 0; v < V; ++v) loaded[v] = load<Ints>(line + v * kLanes);
            if (ahead) {
                SAYSO_UNROLL
                for (int i = 0; i < V * kLanes; i += 16) __builtin_prefetch(line + ahead + i, 0, 2);
            }
            SAYSO_UNROLL
            for (int q = 0; q < Q; ++q) {
                const Ints pair = splat(load<int32_t>(left[q] + 2 * step));
                SAYSO_UNROLL
                for (int v = 0; v < V; ++v) sums[q][v] = dot_pairs(sums[q][v], loaded[v], pair);
            }
        }
        SAYSO_UNROLL
        for (int q = 0; q < Q; ++q) {
            SAYSO_UNROLL
            for (int v = 0; v < V; ++v) store(out[q] + column + v * kLanes, sums[q][v]);
        }
    }
    if constexpr (V * kLanes > kBlockSize)
        multiply_pairs<Q, V / 2>(left, right, steps, columns, out, ahead, column);
}

template <int Q = kTileQueries>
__attribute__((noinline)) void multiply_queries(int count, const int16_t* const* left,
                                                const int32_t* right, int steps, int columns,
                                                int32_t* const* out, ptrdiff_t ahead) {
    if constexpr (Q > 1) {
        if (count < Q)
            return multiply_queries<Q - 1>(count, left, right, steps, columns, out, ahead);
    }
    multiply_pairs<Q>(left, right, steps, columns, out, ahead);
}

// Slots beyond the visible ones hold stale numbers, so they are replaced, never multiplied by zero.
template <bool Masked>
SAYSO_INLINE Floats visible_or(const Query& query, int position, Floats values, float otherwise) {
    if constexpr (!Masked) return values;
    const Ints positions = lane_numbers() + position;
    return (positions >= query.first) & (positions < query.end) ? values : splat(otherwise);
}

// Turns integer scores into int16 shares of the values. The maximum is rounded up to a whole power
// of two, which makes rescaling exact when spans merge. Each stage is a loop of its own over the
// queries, so that their reductions overlap.
template <bool Masked>
void softmax(const Query* queries, int count, const CachedSpan& span, int start,
             int32_t (*dots)[kSpan], int32_t (*latent_dots)[kSpan], int16_t (*shares)[kSpan],
             SpanResult* results) {
    Floats scores[kTileQueries][kSpanVectors];
    for (int q = 0; q < count; ++q) {
        Floats top = splat(-1e30f);
        SAYSO_UNROLL
        for (int v = 0; v < kSpanVectors; ++v) {
            const Floats scale = load<Floats>(span.key_scales + v * kLanes) * queries[q].scale;
            Floats score = to_floats(load<Ints>(dots[q] + v * kLanes)) * scale;
            if (latent_dots)
                score = fma(to_floats(load<Ints>(latent_dots[q] + v * kLanes)),
                            load<Floats>(span.value_scales + v * kLanes) * queries[q].latent_scale,
                            score);
            scores[q][v] = visible_or<Masked>(queries[q], start + v * kLanes, score, -kInfinity);
            top = max(scores[q][v], top);
        }
        results[q].exponent = __builtin_ceilf(max_lanes(top));
    }
    for (int q = 0; q < count; ++q) {
        Floats weights{}, total{};
        SAYSO_UNROLL
        for (int v = 0; v < kSpanVectors; ++v) {
            const Floats weight = exp2<4>(scores[q][v] - results[q].exponent);
            const Floats share = weight * load<Floats>(span.value_scales + v * kLanes);
            weights += visible_or<Masked>(queries[q], start + v * kLanes, weight, 0);
            scores[q][v] = visible_or<Masked>(queries[q], start + v * kLanes, share, 0);
            total += scores[q][v];
        }
        store(results[q].weights, weights);
        results[q].scale = sum_lanes(total);
    }
    // The shares add up to the int16 range, so their products with the values fit an int32.
    for (int q = 0; q < count; ++q) {
        const float* values = reinterpret_cast<const float*>(scores[q]);
        results[q].scale = to_int16(values, kSpan, results[q].scale, shares[q]);
    }
}

// `reordered` has the values of a latent layer, and is otherwise null.
inline void attend_span(const Attention& a, const Query* queries, int count, int span_number,
                        const CachedSpan& span, const int32_t* reordered, ptrdiff_t ahead,
                        SpanResult* results) {
    alignas(64) int32_t dots[kTileQueries][kSpan], latent_dots[kTileQueries][kSpan];
    alignas(64) int16_t shares[kTileQueries][kSpan];
    const int16_t *codes[kTileQueries], *share_rows[kTileQueries];
    int32_t *dot_rows[kTileQueries], *values[kTileQueries];
    const int start = span_number * kSpan;
    bool masked = false;
    int end = 0;
    for (int q = 0; q < count; ++q) {
        codes[q] = queries[q].codes, share_rows[q] = shares[q];
        dot_rows[q] = dots[q], values[q] = results[q].values;
        masked |= queries[q].first > start || queries[q].end < start + kSpan;
        end = greater(end, lesser(queries[q].end - start, kSpan));
    }
    if (ahead)
        for (int i = 0; i < 2 * kSpan; i += 16)
            __builtin_prefetch(span.key_scales + ahead + i, 0, 2);
    multiply_queries(count, codes, span.keys, a.layer.head_size / 2, kSpan, dot_rows, ahead);
    const int size = a.layer.value_size;
    if (reordered) {
        for (int q = 0; q < count; ++q)
            codes[q] = queries[q].latent_codes, dot_rows[q] = latent_dots[q];
        multiply_queries(count, codes, span.values, size / 2, kSpan, dot_rows, ahead);
    }
    (masked ? softmax<true> : softmax<false>)(queries, count, span, start, dots,
                                              reordered ? latent_dots : nullptr, shares, results);
    multiply_queries(count, share_rows, reordered ? reordered : span.values, (end + 1) / 2, size,
                     values, reordered ? 0 : ahead);
}

// 2^exponent for a whole exponent that is not positive.
SAYSO_INLINE float power_of_two(float exponent) {
    const uint32_t bits = exponent > -60 ? uint32_t(127 + int(exponent)) << 23 : 0;
    return load<float>(&bits);
}

SAYSO_INLINE void merge(const SpanResult& span, int size, Merged& merged) {
    const float exponent = greater(span.exponent, merged.exponent);
    const float old_share = power_of_two(merged.exponent - exponent);
    const float new_share = power_of_two(span.exponent - exponent);
    const Floats scale = splat(span.scale * new_share);
    merged.exponent = exponent;
    store(merged.weights, fma(load<Floats>(span.weights), splat(new_share),
                              load<Floats>(merged.weights) * old_share));
    for (int i = 0; i < size; i += kLanes)
        store(merged.values + i, fma(to_floats(load<Ints>(span.values + i)), scale,
                                     load<Floats>(merged.values + i) * old_share));
}

inline Query query_at(const Attention& a, int row, int head) {
    const Place& place = a.layer.places[row];
    const int first = a.layer.window ? greater(0, place.position + 1 - a.layer.window) : 0;
    return {nullptr, 0, first, a.causal ? place.position + 1 : place.feed_end, &place, row, head};
}

inline void begin_merging(const Attention& a, int head, Merged& merged) {
    merged.exponent = -kInfinity;
    store(merged.weights, Floats{});
    std::memset(merged.values, 0, a.layer.value_size * sizeof(float));
    if (!a.sinks) return;
    const float score = a.sinks[head] * kLog2E;
    merged.exponent = __builtin_ceilf(score);
    merged.weights[0] = exp2(splat(score - merged.exponent))[0];
}

inline void write_merged(const Attention& a, const Query& query, const Merged& merged) {
    const float inverse = 1 / sum_lanes(load<Floats>(merged.weights));
    const int size = a.layer.value_size, column = query.head * size;
    for (int first = 0; first < size; first += kBlockSize)
        write_block(a.out, query.row, column + first, false, [&](int i) {
            const Floats mean = load<Floats>(merged.values + first + i) * inverse;
            return gated(mean, a.gate, query.row, column + first + i);
        });
}

// Returns the end of the codes that it wrote.
inline int16_t* quantize_query(const Attention& a, Query& query, int16_t* codes) {
    const auto prepare = [&](const HeadTransform& transform, const Rows& rows, int size) {
        const float* head = row_of(rows, query.row) + query.head * size;
        float scale = prepare_head(transform, head, size, query.row, codes) * a.scale * kLog2E;
        if (a.growth_period)
            scale *= 1 + a.growth * __builtin_logf(1 + query.place->position / a.growth_period);
        codes += size;
        return scale;
    };
    query.codes = codes;
    query.scale = prepare(a.transform, a.query, a.layer.head_size);
    if (a.layer.latent) {
        query.latent_codes = codes;
        query.latent_scale = prepare({}, a.latent_query, a.layer.value_size);
    }
    return codes;
}

inline void attend(const Attention& a, const AttentionTask& task) {
    const int total = task.row_count * a.task_heads;
    Query queries[kMaxQueries];
    Merged merged[kMaxQueries];
    alignas(64) int16_t codes[kMaxQueries * (kMaxHeadSize + kMaxLatentKey)];
    int16_t* unused_codes = codes;
    for (int q = 0; q < total; ++q) {
        queries[q] = query_at(a, task.rows[q / a.task_heads], task.first_head + q % a.task_heads);
        unused_codes = quantize_query(a, queries[q], unused_codes);
        if (!task.results) begin_merging(a, queries[q].head, merged[q]);
    }
    const auto page_of = [&](int q, int span) {
        return block_of(a.layer, *queries[q].place, span);
    };
    const int kv_head = task.first_head / (a.heads / a.layer.kv_heads);
    SpanResult own_results[kTileQueries];
    alignas(64) int32_t reordered[kSpan / 2 * kMaxHeadSize];
    for (int span = task.first_span; span < task.end_span; ++span) {
        for (int q = 0, count, last_page = -1; q < total; q += count) {
            count = 1;
            if (!queries[q].sees(span)) continue;
            // Neighbours share a tile where they read the same page, in one sequence or several.
            const int page = page_of(q, span);
            while (count < kTileQueries && q + count < total && queries[q + count].sees(span) &&
                   page_of(q + count, span) == page)
                ++count;
            const bool fetch = page != last_page && queries[q].sees(span + 1);
            const ptrdiff_t pages_ahead = fetch ? page_of(q, span + 1) - page : 0;
            const CachedSpan cached = cached_span(a.layer, page, kv_head);
            if (a.layer.latent && page != last_page)
                as_values(cached.values, a.layer.value_size, reordered);
            last_page = page;

            SpanResult* results =
                task.results ? task.results + (span - task.first_span) * total + q : own_results;
            attend_span(a, queries + q, count, span, cached, a.layer.latent ? reordered : nullptr,
                        pages_ahead * ptrdiff_t(a.layer.block_bytes / sizeof(int32_t)), results);
            for (int i = 0; i < count && !task.results; ++i)
                merge(results[i], a.layer.value_size, merged[q + i]);
        }
    }
    for (int q = 0; q < total && !task.results; ++q) write_merged(a, queries[q], merged[q]);
}

inline void merge_spans(const Attention& a, const MergeTask& task) {
    const Query query = query_at(a, task.row, task.head);
    if (task.is_first) begin_merging(a, task.head, *task.merged);
    for (int span = task.first_span; span < task.end_span; ++span)
        if (query.sees(span))
            merge(task.results[(span - task.first_span) * task.stride], a.layer.value_size,
                  *task.merged);
    if (task.is_last) write_merged(a, query, *task.merged);
}

}  // namespace sayso::SAYSO_ISA
