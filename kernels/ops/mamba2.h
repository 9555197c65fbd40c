// Mamba-2, token by token like the delta rule, and for the same reason. A part is 32 columns, which
// may belong to two heads but read one group's keys and queries (B and C in the paper).
#pragma once

#include "ops/delta_rule.h"

namespace sayso::SAYSO_ISA {

// Inputs: values, keys and queries side by side; each head's time step; a gate for the result.
// Parameters: each head's rate of decay, which is negative, and the share of a value that skips.
inline void mamba2(const Recurrence& r, int part, float* __restrict state, int first_row,
                   int end_row) {
    const int column = part * kBlockSize, keys = r.depth, stride = r.inputs[0].stride;
    const int key_width = (stride - r.width) / 2, group = column / (r.width / (key_width / keys));
    const Rows out = r.outputs[0], gate = r.inputs[2];
    int heads[kBlockVectors];
    for (int v = 0; v < kBlockVectors; ++v) heads[v] = (column + v * kLanes) / (r.width / r.heads);
    for (int row = first_row; row < end_row; ++row) {
        const float* value = row_of(r.inputs[0], row) + column;
        const float* key = row_of(r.inputs[0], row) + r.width + group * keys;
        const float* query = key + key_width;
        for (int i = 0; i < keys && row + 1 < end_row; i += 16) {
            __builtin_prefetch(key + stride + i);
            __builtin_prefetch(query + stride + i);
            if (i >= kBlockSize) continue;
            __builtin_prefetch(value + stride + i);
            __builtin_prefetch(row_of(gate, row + 1) + column + i);
        }
        Floats decay[kBlockVectors], change[kBlockVectors], reading[kBlockVectors];
        SAYSO_UNROLL
        for (int v = 0; v < kBlockVectors; ++v) {
            const float step = row_of(r.inputs[1], row)[heads[v]];
            decay[v] = exp(splat(r.parameters[heads[v]] * step));
            change[v] = load<Floats>(value + v * kLanes) * step;
        }
        read_state(query, keys, reading, [&](int k, int v) {
            float* cell = state + k * kBlockSize + v * kLanes;
            const Floats next = fma(change[v], splat(key[k]), load<Floats>(cell) * decay[v]);
            store(cell, next);
            return next;
        });
        write_block(out, row, column, false, [&](int i) {
            const Floats skips = splat(r.parameters[r.heads + heads[i / kLanes]]);
            const Floats sum = fma(load<Floats>(value + i), skips, reading[i / kLanes]);
            return gated(sum, gate, row, column + i);
        });
    }
}

}  // namespace sayso::SAYSO_ISA
