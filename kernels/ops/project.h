// A product with its bias, activation, gate, residual and quantization, done while it is in cache.
#pragma once

#include "ops/activation.h"
#include "ops/product.h"

namespace sayso::SAYSO_ISA {

inline void project(const Projection& projection, const Rows& in, int first_row, int end_row,
                    int unit, const uint8_t* next) {
    constexpr int kChunk = 8 * kTileRows;
    const Projection p = projection;  // a copy, which no store can alias
    const int column = unit * kBlockSize;
    const auto biased = [&](const float* products, const float* bias, int r, int i) {
        const Floats values = load<Floats>(products + r * kBlockSize + i);
        return bias ? values + load<Floats>(bias + column + i) : values;
    };

    for (int row = first_row; row < end_row; row += kChunk) {
        const int rows = lesser(kChunk, end_row - row);
        alignas(64) float products[kChunk * kBlockSize], factors[kChunk * kBlockSize];
        for (int r = 0; r < rows; ++r) fetch_block_for_writing(p.out, row + r, column);
        const uint8_t* afterwards = row + rows == end_row ? next : nullptr;
        if (p.factor.panels) {
            const uint8_t* factor = p.factor.panels + unit * p.factor.unit_bytes;
            multiply(p.weight, unit, in, row, rows, row == first_row ? factor : nullptr, products);
            multiply(p.factor, unit, in, row, rows, afterwards, factors);
        } else {
            multiply(p.weight, unit, in, row, rows, afterwards, products);
        }
        // The activation is a loop of its own, since a shorter body lets more rows overlap.
        for (int r = 0; r < rows; ++r) {
            SAYSO_UNROLL
            for (int i = 0; i < kBlockSize; i += kLanes) {
                Floats values = activate(p.activation, biased(products, p.bias, r, i));
                if (p.factor.panels) values *= biased(factors, p.factor_bias, r, i);
                if (p.gate.values) values *= load<Floats>(row_of(p.gate, row + r) + column + i);
                store(products + r * kBlockSize + i, values);
            }
        }
        for (int r = 0; r < rows; ++r)
            write_block(p.out, row + r, column, p.accumulate,
                        [&](int i) { return load<Floats>(products + r * kBlockSize + i); });
    }
}

}  // namespace sayso::SAYSO_ISA
