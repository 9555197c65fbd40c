// A product with its bias, activation, gate, residual and quantization, done while it is in cache.
#pragma once

#include "matmul/product.h"
#include "ops/activation.h"

namespace sayso::SAYSO_ISA {

SAYSO_INLINE Rows from_column(Rows rows, int column) {
    if (rows.values) rows.values += column;
    if (rows.blocks) rows.blocks += column / kBlockSize;
    return rows;
}

SAYSO_INLINE void add_rows(const float* addends, int first_row, int rows, float* products) {
    if (!addends) return;
    addends += size_t(first_row) * kBlockSize;
    for (int i = 0; i < rows * kBlockSize; i += kLanes)
        store(products + i, load<Floats>(products + i) + load<Floats>(addends + i));
}

inline void project(const Projection& projection, const ProductTask& given) {
    constexpr int kChunk = kMaxProductRows;
    const Projection p = projection;  // copies, which no store can alias
    const ProductTask task = given;
    const int unit = task.unit, gate_column = p.gate.values ? task.column % p.gate.stride : 0;
    const Rows in =
        p.head_outputs ? from_column(p.in, task.column / p.head_outputs * p.weight.inputs) : p.in;
    const auto biased = [&](const float* products, const float* bias, int r, int i) {
        const Floats values = load<Floats>(products + r * kBlockSize + i);
        return bias ? values + load<Floats>(bias + unit * kBlockSize + i) : values;
    };

    for (int row = task.first_row; row < task.end_row; row += kChunk) {
        const int rows = lesser(kChunk, task.end_row - row);
        int sources[kChunk], targets[kChunk];
        for (int r = 0; r < rows; ++r) {
            sources[r] = task.gather ? task.gather[row + r] : row + r;
            targets[r] = task.scatter ? task.scatter[row + r] : row + r;
            fetch_block_for_writing(p.out, targets[r], task.column);
        }
        alignas(64) float products[kChunk * kBlockSize], ups[kChunk * kBlockSize];
        const uint8_t* afterwards = row + rows == task.end_row ? task.next : nullptr;
        if (p.up.panels) {
            const uint8_t* up = p.up.panels + unit * p.up.unit_bytes;
            multiply(p.weight, unit, in, sources, rows, row == task.first_row ? up : nullptr,
                     products);
            multiply(p.up, unit, in, sources, rows, afterwards, ups);
            add_rows(task.up_addends, row, rows, ups);
        } else {
            multiply(p.weight, unit, in, sources, rows, afterwards, products);
        }
        add_rows(task.addends, row, rows, products);
        // The activation is a loop of its own, since a shorter body lets more rows overlap.
        for (int r = 0; r < rows; ++r) {
            const float scale = task.weights ? task.weights[row + r] : p.scale;
            SAYSO_UNROLL
            for (int i = 0; i < kBlockSize; i += kLanes) {
                Floats values = biased(products, p.bias, r, i);
                if (p.clamp != 0) {
                    values = clamped_swiglu(values, biased(ups, p.up_bias, r, i), p.clamp);
                } else {
                    values = activate(p.activation, values);
                    if (p.up.panels) values *= biased(ups, p.up_bias, r, i);
                    if (p.cap != 0) values = activate(Activation::tanh, values / p.cap) * p.cap;
                }
                store(products + r * kBlockSize + i,
                      gated(values * scale, p.gate, targets[r], gate_column + i));
            }
        }
        for (int r = 0; r < rows; ++r)
            write_block(p.out, targets[r], task.column, p.accumulate,
                        [&](int i) { return load<Floats>(products + r * kBlockSize + i); });
    }
}

}  // namespace sayso::SAYSO_ISA
