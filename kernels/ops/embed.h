// Reading one row back out of a packed matrix, so that tied embeddings are stored once.
#pragma once

#include "matmul/coded.h"
#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

template <class Type>
void unpack_block(const Matrix& table, int row, int index, float* values) {
    const int lane = row % kLanes;
    if constexpr (is_quantized<Type>) {
        const uint8_t* group = group_of_row<Type>(table, row, index / Type::blocks);
        const int block = index % Type::blocks;
        for (int step = 0; step < kSteps; ++step) {
            const float scale = Type::scale(group, block, step / 4)[lane];
            const float offset = Type::is_affine ? Type::offset(group, block, step / 4)[lane] : 0;
            const Bytes weights = Bytes(Type::weights(group, block, step));
            for (int i = 0; i < 4; ++i) {
                const int8_t weight = int8_t(weights[4 * lane + i] - Type::bias);
                values[4 * step + i] = scale * weight + offset;
            }
        }
    } else {
        for (int i = 0; i < kBlockSize; ++i)
            values[i] = Type::values(group_of_row<Type>(table, row, index * kBlockSize + i))[lane];
    }
}

inline void embed(const Matrix& table, int index, float scale, bool accumulate, const Rows& out,
                  int row) {
    const auto copy = [&](const Matrix& matrix, int source, int column) {
        for (int first = 0; first < matrix.inputs; first += kBlockSize) {
            float values[kBlockSize];
            with_format(matrix.type, [&](auto format) {
                unpack_block<decltype(format)>(matrix, source, first / kBlockSize, values);
            });
            write_block(out, row, column + first, accumulate,
                        [&](int i) { return load<Floats>(values + i) * scale; });
        }
    };
    if (!is_coded(table.type)) return copy(table, index, 0);
    DecodedPiece piece;
    for (int first = 0; first < table.inputs; first += piece.kInputs)
        copy(decode(table, index / kBlockSize, first, piece), index % kBlockSize, first);
}

}  // namespace sayso::SAYSO_ISA
