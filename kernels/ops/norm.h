// RMS and layer normalization.
#pragma once

#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

inline void normalize(const Norm& parameters, const Rows& source, const Rows& target, int row) {
    const Norm norm = parameters;  // copies, which no store can alias
    const Rows out = target;
    const int count = norm.group;
    for (int first = 0; first < source.stride; first += count) {
        const float* in = row_of(source, row) + first;
        float mean = 0;
        if (norm.centre) {
            Floats sum{};
            for (int i = 0; i < count; i += kLanes) sum += load<Floats>(in + i);
            mean = sum_lanes(sum) / count;
        }
        const float variance = sum_of_squares(in, count, mean) / count;
        const float scale = 1 / __builtin_sqrtf(variance + norm.epsilon);
        for (int column = first; column < first + count; column += kBlockSize) {
            write_block(out, row, column, false, [&](int i) {
                Floats values = (load<Floats>(in + column - first + i) - mean) * scale *
                                load<Floats>(norm.weight + column + i);
                if (norm.bias) values += load<Floats>(norm.bias + column + i);
                values = gated(values, norm.gate, row, column + i);
                if (norm.accumulate) values += load<Floats>(row_of(out, row) + column + i);
                return values * norm.scale;
            });
        }
    }
}

}  // namespace sayso::SAYSO_ISA
