// Writing activations, together with the int8 copy that quantized products read.
#pragma once

#include "ops/vectors.h"

namespace sayso::SAYSO_ISA {

SAYSO_INLINE float* row_of(const Rows& rows, int row) {
    return rows.values + size_t(row) * rows.stride;
}

SAYSO_INLINE Block* blocks_of(const Rows& rows, int row) {
    return rows.blocks + size_t(row) * (rows.stride / kBlockSize);
}

SAYSO_INLINE Floats gated(Floats values, const Rows& gate, int row, int column) {
    return gate.values ? values * load<Floats>(row_of(gate, row) + column) : values;
}

SAYSO_INLINE void quantize_block(const float* values, Block& block) {
    const float scale = largest_magnitude(values, kBlockSize) * (1.0f / 127);
    const float inverse = scale > 1e-30f ? 1 / scale : 0;
    // Both halves' sums ride in one reduction: each is below 2^11, and floats hold 24 bits.
    Floats sums{};
    SAYSO_UNROLL
    for (int i = 0; i < kBlockSize; i += kLanes) {
        const Ints codes = nearest(load<Floats>(values + i) * inverse);
        store_i8(block.codes + i, codes);
        sums = fma(to_floats(codes), splat(i < kBlockSize / 2 ? 1.0f : 4096.0f), sums);
    }
    const int both = int(lesser(greater(sum_lanes(sums), -0x1p24f), 0x1p24f));  // NaN has no int
    const int second = (both + 2048) >> 12, first = both - second * 4096;
    block.scale = scale;
    block.total = scale * float(first + second);
    block.unbias = -kByteBias * (first + second);
    block.halves[0] = -kByteBias * first;
    block.halves[1] = -kByteBias * second;
}

// Writes the block of values that begins at a column. `values(i)` gives a vector of them.
template <class Values>
SAYSO_INLINE void write_block(const Rows& rows, int row, int column, bool accumulate,
                              const Values& values) {
    alignas(64) float block[kBlockSize];
    SAYSO_UNROLL
    for (int i = 0; i < kBlockSize; i += kLanes) {
        Floats vector = values(i);
        if (accumulate) vector += load<Floats>(row_of(rows, row) + column + i);
        if (rows.values) store(row_of(rows, row) + column + i, vector);
        store(block + i, vector);
    }
    if (rows.blocks) quantize_block(block, blocks_of(rows, row)[column / kBlockSize]);
}

SAYSO_INLINE void fetch_block_for_writing(const Rows& rows, int row, int column) {
    if (rows.blocks) __builtin_prefetch(blocks_of(rows, row) + column / kBlockSize + 1, 1, 2);
    if (rows.values)
        for (int i = 0; i < kBlockSize; i += 16)
            __builtin_prefetch(row_of(rows, row) + column + i, 1, 2);
}

}  // namespace sayso::SAYSO_ISA
