// The gated delta rule, token by token: its chunked form would round differently for each way of
// cutting a prompt. A part is 32 of a head's value columns, whose state stays in the first cache.
#pragma once

#include "ops/activation.h"
#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

// Sums over the keys run in this many strands, so that eight multiply-adds are under way at once.
constexpr int kStrands = 8 / kBlockVectors;

// The sum over keys of weights[key] x cell(key, column), for each of a part's columns.
template <class Cell>
SAYSO_INLINE void read_state(const float* weights, int keys, Floats (&sums)[kBlockVectors],
                             const Cell& cell) {
    Floats strands[kStrands][kBlockVectors] = {};
    for (int key = 0; key < keys; key += kStrands) {
        SAYSO_UNROLL
        for (int s = 0; s < kStrands; ++s) {
            const Floats weight = splat(weights[key + s]);
            SAYSO_UNROLL
            for (int v = 0; v < kBlockVectors; ++v)
                strands[s][v] = fma(cell(key + s, v), weight, strands[s][v]);
        }
    }
    SAYSO_UNROLL
    for (int v = 0; v < kBlockVectors; ++v) {
        sums[v] = strands[0][v];
        SAYSO_UNROLL
        for (int s = 1; s < kStrands; ++s) sums[v] += strands[s][v];
    }
}

// Inputs: queries, keys and values side by side; each head's time step; its strength of writing.
// Parameters: each head's rate of decay, which is negative.
inline void delta_rule(const Recurrence& r, int part, float* __restrict state, int first_row,
                       int end_row) {
    const int column = part * kBlockSize, head = column / (r.width / r.heads), keys = r.depth;
    const int key_width = (r.inputs[0].stride - r.width) / 2;
    const Rows out = r.outputs[0];
    for (int row = first_row; row < end_row; ++row) {
        const float* query = row_of(r.inputs[0], row) + r.key_heads[head] * keys;
        const float* key = query + key_width;
        const float* value = row_of(r.inputs[0], row) + 2 * key_width + column;
        // Rows are too far apart for the processor to see the next one coming.
        for (int i = 0; i < keys && row + 1 < end_row; i += 16) {
            __builtin_prefetch(query + r.inputs[0].stride + i);
            __builtin_prefetch(key + r.inputs[0].stride + i);
            if (i < kBlockSize) __builtin_prefetch(value + r.inputs[0].stride + i);
        }
        // Queries and keys have unit length, which these two scales stand in for.
        const float key_scale = 1 / __builtin_sqrtf(sum_of_squares(key, keys) + 1e-6f);
        const float query_scale = 1 / __builtin_sqrtf((sum_of_squares(query, keys) + 1e-6f) * keys);
        const Floats decay = exp(splat(r.parameters[head] * row_of(r.inputs[1], row)[head]));
        const float strength = row_of(r.inputs[2], row)[head] * key_scale;

        Floats change[kBlockVectors], reading[kBlockVectors];
        read_state(key, keys, change,
                   [&](int k, int v) { return load<Floats>(state + k * kBlockSize + v * kLanes); });
        SAYSO_UNROLL
        for (int v = 0; v < kBlockVectors; ++v)
            change[v] =
                (load<Floats>(value + v * kLanes) - change[v] * (decay * key_scale)) * strength;
        read_state(query, keys, reading, [&](int k, int v) {
            float* cell = state + k * kBlockSize + v * kLanes;
            const Floats next = fma(change[v], splat(key[k]), load<Floats>(cell) * decay);
            store(cell, next);
            return next;
        });
        write_block(out, row, column, false,
                    [&](int i) { return reading[i / kLanes] * query_scale; });
    }
}

}  // namespace sayso::SAYSO_ISA
