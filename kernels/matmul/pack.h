// Moving a file's rows into panels. Quantized weights keep their codes and scales exactly.
#pragma once

#include <type_traits>

#include "matmul/coded.h"

namespace sayso::SAYSO_ISA {

// The format in which a matrix is kept.
template <class Visitor>
SAYSO_INLINE auto with_packed_format(WeightType type, Visitor visit) {
    return is_coded(type) ? with_coded_format(type, visit) : with_format(type, visit);
}

inline TypeLayout layout(WeightType type) {
    return with_packed_format(type, [](auto format) { return decltype(format)::layout; });
}

template <class Type>
void pack_block(const uint8_t* source, int block, uint8_t* lane) {
    uint32_t words[Type::bits] = {};
    SAYSO_UNROLL
    for (int step = 0; step < kSteps; ++step) {
        const uint32_t codes = Type::source_codes(source, block, step);
        if constexpr (Type::bits == 8) {
            words[step] = codes;
        } else if constexpr (Type::bits == 2) {
            words[step / 4] |= codes << (step % 4 * 2);
        } else if constexpr (Type::bits == 3) {
            if (step < 6) {
                words[step / 2] |= codes << (step % 2 * 3);
            } else {
                words[step - 6] |= (codes & 3 * kEachByte) << 6;
                words[2] |= (codes & 4 * kEachByte) << (step - 2);
            }
        } else {
            constexpr int extra = Type::bits - 4;
            words[step % 4] |= (codes & 15 * kEachByte) << (step / 4 * 4);
            if constexpr (extra > 0)
                words[4 + step * extra / 8] |= (codes >> 4 & 15 * kEachByte) << (step * extra % 8);
        }
    }
    for (int i = 0; i < Type::bits; ++i) store(lane + i * kVectorBytes, words[i]);
}

template <class Type>
void pack_group(const uint8_t* source, uint8_t* group, int lane) {
    if constexpr (std::is_same_v<Type, Decoded>) {
        __builtin_unreachable();  // no file has it
    } else if constexpr (std::is_base_of_v<Coded, Type>) {
        for (int byte = 0; byte < Type::word_bytes; byte += 4)
            std::memcpy(group + byte * kLanes + 4 * lane, source + Type::words_at + byte, 4);
        if constexpr (Type::word_bytes < Type::layout.source_bytes)
            std::memcpy(group + Type::word_bytes * kLanes + 2 * lane,
                        source + (Type::words_at ? 0 : Type::word_bytes), 2);
    } else if constexpr (is_quantized<Type>) {
        for (int field = 0; field < Type::half_fields; ++field)
            std::memcpy(group + 2 * (field * kLanes + lane), source + Type::halves_at + 2 * field,
                        2);
        SAYSO_UNROLL
        for (int field = 0; field < Type::byte_fields; ++field)
            group[(2 * Type::half_fields + field) * kLanes + lane] =
                Type::source_byte(source, field);
        uint8_t* codes = group + Type::header_bytes * kLanes + 4 * lane;
        for (int block = 0; block < Type::blocks; ++block)
            pack_block<Type>(source, block, codes + block * Type::bits * kVectorBytes);
    } else {
        std::memcpy(group + lane * Type::layout.packed_bytes, source, Type::layout.packed_bytes);
    }
}

inline void pack_row(const Matrix& matrix, int row, const uint8_t* source) {
    with_packed_format(matrix.type, [&](auto format) {
        using Type = decltype(format);
        uint8_t* first = group_of_row<Type>(matrix, row, 0);
        for (size_t group = 0, groups = matrix.inputs / Type::layout.group; group < groups; ++group)
            pack_group<Type>(source + group * Type::layout.source_bytes,
                             group_in<Type>(first, group, 0), row % kLanes);
    });
}

// The nearest f16 to a value that is not negative, ties to even.
inline uint16_t to_f16(float value) {
    if (!(value < 65520.0f)) return 0x7c00;
    if (value < 0x1p-14f) return uint16_t(nearest(splat(value * 0x1p24f))[0]);
    const uint32_t bits = load<uint32_t>(&value) - (112u << 23);
    return uint16_t((bits + 0xfff + (bits >> 13 & 1)) >> 13);
}

// Rounds as llama.cpp's converter does, so that both ways to Q8_0 give the same model.
inline void quantize_weights(WeightType type, const uint8_t* source, int count, uint8_t* q8_0) {
    with_format(type, [&](auto format) {
        using Type = decltype(format);
        if constexpr (!is_quantized<Type>) {
            for (int first = 0; first < count; first += kBlockSize) {
                float values[kBlockSize];
                for (int i = 0; i < kBlockSize; i += kLanes)
                    store(values + i,
                          Type::values(source + (first + i) * Type::layout.source_bytes));
                const float scale = largest_magnitude(values, kBlockSize) / 127;
                const float inverse = scale > 1e-30f ? 1 / scale : 0;
                store(q8_0, to_f16(scale));
                for (int i = 0; i < kBlockSize; i += kLanes) {
                    const Floats scaled = load<Floats>(values + i) * inverse;
                    const Floats away = scaled + copy_sign(splat(0.49999997f), scaled);
                    store_i8(q8_0 + 2 + i, __builtin_convertvector(away, Ints));
                }
                q8_0 += Q8_0::layout.source_bytes;
            }
        }
    });
}

}  // namespace sayso::SAYSO_ISA
