// RMS and layer normalization.
#pragma once

#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

inline void normalize(const Norm& parameters, const Rows& source, const Rows& target, int row) {
    const Norm norm = parameters;  // copies, which no store can alias
    const Rows out = target;
    const float* in = row_of(source, row);
    const int count = source.stride;
    float mean = 0;
    if (norm.centre) {
        Floats sum{};
        for (int i = 0; i < count; i += kLanes) sum += load<Floats>(in + i);
        mean = sum_lanes(sum) / count;
    }
    const float scale = 1 / __builtin_sqrtf(sum_of_squares(in, count, mean) / count + norm.epsilon);
    for (int column = 0; column < count; column += kBlockSize) {
        write_block(out, row, column, norm.accumulate, [&](int i) {
            const Floats values = (load<Floats>(in + column + i) - mean) * scale *
                                  load<Floats>(norm.weight + column + i);
            return norm.bias ? values + load<Floats>(norm.bias + column + i) : values;
        });
    }
}

}  // namespace sayso::SAYSO_ISA
