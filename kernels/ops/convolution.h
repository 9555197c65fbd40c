// A short causal convolution of each column by itself. The state is the rows that came before.
#pragma once

#include "ops/activation.h"
#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

// A second input, if there is one, is a gate for the result.
// Parameters: a weight for each tap, oldest first, and the bias.
inline void convolve(const Recurrence& recurrence, int part, float* state, int first_row,
                     int end_row) {
    const Recurrence r = recurrence;  // a copy, which no store can alias
    const int column = part * r.part_width, taps = r.depth + 1;
    const auto input = [&](int row) {
        return row < first_row ? state + (row - first_row + r.depth) * r.part_width
                               : row_of(r.inputs[0], row) + column;
    };
    for (int row = first_row; row < end_row; ++row) {
        for (int first = 0; first < r.part_width; first += kBlockSize) {
            const float* weights = r.parameters + column + first;
            Floats sums[kBlockVectors];
            SAYSO_UNROLL
            for (int v = 0; v < kBlockVectors; ++v)
                sums[v] = load<Floats>(weights + taps * r.width + v * kLanes);
            for (int tap = 0; tap < taps; ++tap) {
                const float* values = input(row - r.depth + tap) + first;
                SAYSO_UNROLL
                for (int v = 0; v < kBlockVectors; ++v)
                    sums[v] = fma(load<Floats>(values + v * kLanes),
                                  load<Floats>(weights + tap * r.width + v * kLanes), sums[v]);
            }
            write_block(r.outputs[0], row, column + first, false, [&](int i) {
                return gated(activate(r.activation, sums[i / kLanes]), r.inputs[1], row,
                             column + first + i);
            });
        }
    }
    for (int kept = 0; kept < r.depth; ++kept)
        std::memmove(state + kept * r.part_width, input(end_row - r.depth + kept),
                     r.part_width * sizeof(float));
}

}  // namespace sayso::SAYSO_ISA
