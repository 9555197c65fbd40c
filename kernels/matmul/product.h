// Weights times rows. Each output has a lane to itself and adds up its inputs in order, so its
// value does not depend on how many rows share the tile.
#pragma once

#include "matmul/coded.h"
#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

constexpr int kMaxProductRows = 8 * kTileRows;  // in one call of multiply

struct Tile {
    const uint8_t* strip;
    int inputs;
    const void* rows[kTileRows];  // blocks for quantized weights, otherwise floats
    float* out;                   // [row][kBlockSize]
    // Weights to fetch meanwhile, and how many of their bytes for each block.
    const uint8_t* ahead;
    int ahead_step;
};

SAYSO_INLINE void fetch_ahead(const Tile& tile, int block) {
    const uint8_t* ahead = tile.ahead + size_t(block) * tile.ahead_step;
    for (int offset = 0; offset < tile.ahead_step; offset += 64)
        __builtin_prefetch(ahead + offset, 0, 2);
}

// Every bias is a power of two, so a shift turns a block's `unbias` into the one that cancels it.
template <int Bias>
SAYSO_INLINE Ints scaled_unbias(int32_t unbias) {
    if constexpr (Bias == 0)
        return Ints{};
    else
        return splat(unbias) >> __builtin_ctz(kByteBias / Bias);
}

// Widening costs as much as multiplying, so short sums run for as many steps as an int16 holds.
template <class Type>
SAYSO_INLINE void add_step(int step, Ints weights, Ints codes, Ints& dot, Ints& shorts) {
    if constexpr (!Type::is_small) {
        dot = dot_bytes(dot, weights, codes);
    } else if constexpr (!kShortSums) {
        dot = dot_small(dot, weights, codes);
    } else {
        constexpr int run = lesser(128 / (Type::largest + 1), kSteps / Type::parts);
        static_assert(run * 2 * Type::largest * 127 <= INT16_MAX && kSteps % run == 0);
        shorts = dot_small(step % run ? shorts : Ints{}, weights, codes);
        if (step % run == run - 1) dot = dot_pairs(dot, shorts, splat(0x00010001));
    }
}

// `block` counts within the panels' groups, and `index` within the row.
template <class Type, int R>
SAYSO_INLINE void add_quantized_block(const Tile& tile, const uint8_t* groups, size_t block,
                                      size_t index, Floats (&sums)[R][kTilePanels]) {
    constexpr int parts = Type::parts;
    const auto group = [&](int p) { return group_in<Type>(groups, 0, p); };
    const auto input = [&](int r) -> const Block& {
        return static_cast<const Block*>(tile.rows[r])[index];
    };

    SAYSO_UNROLL
    for (int part = 0; part < parts; ++part) {
        Ints dots[R][kTilePanels];
        SAYSO_UNROLL
        for (int r = 0; r < R; ++r) {
            const int32_t unbias = parts == 1 ? input(r).unbias : input(r).halves[part];
            SAYSO_UNROLL
            for (Ints& dot : dots[r]) dot = scaled_unbias<Type::bias>(unbias);
        }
        [[maybe_unused]] Ints shorts[R][kTilePanels];
        SAYSO_UNROLL
        for (int step = part * kSteps / parts; step < (part + 1) * kSteps / parts; ++step) {
            Ints weights[kTilePanels];
            SAYSO_UNROLL
            for (int p = 0; p < kTilePanels; ++p) weights[p] = Type::weights(group(p), block, step);
            SAYSO_UNROLL
            for (int r = 0; r < R; ++r) {
                const Ints codes = splat(load<int32_t>(input(r).codes + 4 * step));
                SAYSO_UNROLL
                for (int p = 0; p < kTilePanels; ++p)
                    add_step<Type>(step, weights[p], codes, dots[r][p], shorts[r][p]);
            }
        }
        SAYSO_UNROLL
        for (int p = 0; p < kTilePanels; ++p) {
            const Floats scale = Type::scale(group(p), block, part);
            SAYSO_UNROLL
            for (int r = 0; r < R; ++r)
                sums[r][p] = fma(to_floats(dots[r][p]), scale * input(r).scale, sums[r][p]);
        }
    }
    if constexpr (Type::is_affine) {
        SAYSO_UNROLL
        for (int part = 0; part < parts; ++part) {
            SAYSO_UNROLL
            for (int p = 0; p < kTilePanels; ++p) {
                // A half's sum comes as its `unbias`, which is -kByteBias times as much.
                const Floats offset =
                    Type::offset(group(p), block, part) * (parts == 1 ? 1 : -1.0f / kByteBias);
                SAYSO_UNROLL
                for (int r = 0; r < R; ++r) {
                    const Floats total =
                        parts == 1 ? splat(input(r).total)
                                   : to_floats(splat(input(r).halves[part])) * input(r).scale;
                    sums[r][p] = fma(offset, total, sums[r][p]);
                }
            }
        }
    }
}

template <class Type, int R>
SAYSO_INLINE void add_float_block(const Tile& tile, int index, Floats (&sums)[R][kTilePanels]) {
    for (size_t i = size_t(index) * kBlockSize; i < size_t(index + 1) * kBlockSize; ++i) {
        SAYSO_UNROLL
        for (int p = 0; p < kTilePanels; ++p) {
            const Floats weights = Type::values(group_in<Type>(tile.strip, i, p));
            SAYSO_UNROLL
            for (int r = 0; r < R; ++r)
                sums[r][p] =
                    fma(weights, splat(static_cast<const float*>(tile.rows[r])[i]), sums[r][p]);
        }
    }
}

template <class Type, int R>
__attribute__((noinline)) void multiply_tile(const Tile& given, int rows) {
    if constexpr (R > 1) {
        if (rows < R) return multiply_tile<Type, R - 1>(given, rows);
    }
    const Tile tile = given;  // a copy, which no store can alias
    Floats sums[R][kTilePanels] = {};
    const size_t blocks = tile.inputs / kBlockSize;
    if constexpr (is_quantized<Type>) {
        const uint8_t* groups = tile.strip;
        for (size_t first = 0; first < blocks; first += Type::blocks) {
#pragma GCC unroll 1
            for (int block = 0; block < Type::blocks; ++block) {
                fetch_ahead(tile, first + block);
                add_quantized_block<Type>(tile, groups, block, first + block, sums);
            }
            groups = group_in<Type>(groups, 1, 0);
        }
    } else {
        for (size_t index = 0; index < blocks; ++index) {
            fetch_ahead(tile, index);
            add_float_block<Type>(tile, index, sums);
        }
    }
    SAYSO_UNROLL
    for (int r = 0; r < R; ++r) {
        SAYSO_UNROLL
        for (int p = 0; p < kTilePanels; ++p)
            store(tile.out + r * kBlockSize + p * kLanes, sums[r][p]);
    }
}

// One unit of outputs for some rows. Each tile fetches its share of the weights that come next, if
// they are given, which keeps memory busy while the tiles work from the cache.
inline void multiply_packed(const Matrix& matrix, int unit, const Rows& in, const int* sources,
                            int rows, const uint8_t* next, float* out) {
    const int tiles = (rows + kTileRows - 1) / kTileRows;
    const int blocks = matrix.inputs / kBlockSize;
    const size_t bytes = matrix.unit_bytes / kUnitStrips;
    const int step = next ? int((bytes + tiles * blocks - 1) / (tiles * blocks)) : 0;
    const uint8_t* strips = matrix.panels + unit * matrix.unit_bytes;
    for (int strip = 0; strip < kUnitStrips; ++strip) {
        const uint8_t* ahead =
            strip + 1 < kUnitStrips || !next ? strips + (strip + 1) * bytes : next;
        for (int t = 0, row = 0; t < tiles; ++t) {
            const int height = (rows - row) / (tiles - t);
            Tile tile{strips + strip * bytes,
                      matrix.inputs,
                      {},
                      out + row * kBlockSize + strip * kTilePanels * kLanes,
                      ahead + size_t(t) * blocks * step,
                      step};
            with_format(matrix.type, [&](auto format) {
                using Type = decltype(format);
                for (int r = 0; r < height; ++r) {
                    if constexpr (is_quantized<Type>)
                        tile.rows[r] = blocks_of(in, sources[row + r]);
                    else
                        tile.rows[r] = row_of(in, sources[row + r]);
                }
                multiply_tile<Type, kTileRows>(tile, height);
            });
            row += height;
        }
    }
}

// A coded unit is decoded a piece at a time, and the pieces' products are added in order.
inline void multiply(const Matrix& matrix, int unit, const Rows& in, const int* sources, int rows,
                     const uint8_t* next, float* out) {
    if (!is_coded(matrix.type)) return multiply_packed(matrix, unit, in, sources, rows, next, out);
    DecodedPiece piece;
    alignas(64) float more[kMaxProductRows * kBlockSize];
    for (int first = 0; first < matrix.inputs; first += piece.kInputs) {
        const Rows columns{nullptr, in.blocks + first / kBlockSize, in.stride};
        multiply_packed(decode(matrix, unit, first, piece), 0, columns, sources, rows, nullptr,
                        first ? more : out);
        if (first)
            for (int i = 0; i < rows * kBlockSize; i += kLanes)
                store(out + i, load<Floats>(out + i) + load<Floats>(more + i));
    }
}

}  // namespace sayso::SAYSO_ISA
