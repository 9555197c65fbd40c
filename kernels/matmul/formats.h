// The quantized weight types. Each says how to read GGUF's layout, and how to turn what was packed
// into integer weights and their scales; packing and the product tile are shared.
//
// A packed group holds, for one panel, the f16 fields, the byte fields and then each block's codes.
// A block takes eight steps, and a step's vector has four neighbouring codes of each output row.
#pragma once

#include "ops/vectors.h"

namespace sayso::SAYSO_ISA {

constexpr int kSteps = kBlockSize / 4;
constexpr uint32_t kEachByte = 0x01010101u;

enum class Scaling {
    symmetric,      // scale x signed code
    halves,         // the same, with a scale for each 16
    affine,         // scale x unsigned code + offset
    affine_halves,  // the same, with a scale and an offset for each 16
};

template <Scaling S, int Bits, int Blocks, int SourceBytes, int HalfFields, int ByteFields = 0>
struct Format {
    static constexpr bool is_affine = S == Scaling::affine || S == Scaling::affine_halves;
    static constexpr int parts = S == Scaling::halves || S == Scaling::affine_halves ? 2 : 1;
    static constexpr int bits = Bits, blocks = Blocks;
    static constexpr int half_fields = HalfFields, byte_fields = ByteFields;
    static constexpr int header_bytes = 2 * HalfFields + ByteFields;
    static constexpr TypeLayout layout{Blocks * kBlockSize, SourceBytes,
                                       header_bytes + Blocks * Bits * 4};
    static constexpr int halves_at = 0;
    // Small weights go to dot_small as the unsigned codes that they are, the others to dot_bytes.
    static constexpr bool is_small = is_affine || (kShortSums && Bits < 8);
    static constexpr int code_bias = is_affine ? 0 : 1 << (Bits - 1);
    static constexpr int bias = is_small ? code_bias : kWeightBias;  // in what weights() gives
    static constexpr int largest = (1 << Bits) - 1;                  // of those, if they are small

    static uint8_t source_byte(const uint8_t*, int) { return 0; }

    static SAYSO_INLINE Floats half_field(const uint8_t* group, int field) {
        return load_f16(group + 2 * field * kLanes);
    }
    static SAYSO_INLINE Ints byte_lanes(const uint8_t* group, int field) {
        return load_i8(group + (2 * HalfFields + field) * kLanes);
    }
    static SAYSO_INLINE Floats byte_field(const uint8_t* group, int field) {
        return to_floats(byte_lanes(group, field));
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int, int) {
        return half_field(group, 0);
    }
    static SAYSO_INLINE Floats offset(const uint8_t* group, int, int) {
        return half_field(group, 1);
    }

    // Four vectors of nibbles, then one vector for each further bit. Codes of three bits go two to
    // a byte, and the last two steps share the bits that this leaves.
    static SAYSO_INLINE Words codes(const uint8_t* group, int block, int step) {
        const uint8_t* vectors = group + header_bytes * kLanes + block * Bits * kVectorBytes;
        const auto vector = [&](int index) { return load<Words>(vectors + index * kVectorBytes); };
        if constexpr (Bits == 8) return vector(step);
        if constexpr (Bits == 2) return vector(step / 4) >> (step % 4 * 2) & 3 * kEachByte;
        if constexpr (Bits == 3) {
            if (step < 6) return vector(step / 2) >> (step % 2 * 3) & 7 * kEachByte;
            return (vector(step - 6) >> 6 & 3 * kEachByte) |
                   (vector(2) >> (step - 2) & 4 * kEachByte);
        }
        const Words low = vector(step % 4) >> (step / 4 * 4) & 15 * kEachByte;
        if constexpr (Bits == 4) return low;
        constexpr int extra = greater(Bits - 4, 0);
        const int shift = step * extra % 8;
        const Words high = vector(4 + step * extra / 8);
        const Words moved = shift > 4 ? high >> (shift - 4) : high << (4 - shift);
        return low | (moved & ((1 << extra) - 1) * 16 * kEachByte);
    }
    static SAYSO_INLINE Ints weights(const uint8_t* group, int block, int step) {
        constexpr uint8_t shift = Bits == 8 ? 0 : uint8_t(bias - code_bias);
        return Ints(Bytes(codes(group, block, step)) + shift);
    }
};

SAYSO_INLINE uint32_t word(const uint8_t* bytes, int step) {
    return load<uint32_t>(bytes + 4 * step);
}

// Sixteen bytes whose low nibbles are the first 16 codes.
SAYSO_INLINE uint32_t split_nibbles(const uint8_t* bytes, int step) {
    return word(bytes, step % 4) >> (step / 4 * 4) & 15 * kEachByte;
}

// One bit for each code, spread out to bit 4 of each byte.
SAYSO_INLINE uint32_t fifth_bits(const uint8_t* bits, int step) {
    return ((word(bits, 0) >> 4 * step & 15) * 0x00204081u & kEachByte) << 4;
}

// Two runs of 32 bytes, each with two bits for every code of four blocks.
SAYSO_INLINE uint32_t bit_pairs(const uint8_t* bytes, int block, int step) {
    return word(bytes + block / 4 * 32, step) >> (block % 4 * 2) & 3 * kEachByte;
}

struct Q8_0 : Format<Scaling::symmetric, 8, 1, 34, 1> {
    static uint32_t source_codes(const uint8_t* source, int, int step) {
        return word(source + 2, step) ^ kWeightBias * kEachByte;
    }
};

struct Q4_0 : Format<Scaling::symmetric, 4, 1, 18, 1> {
    static uint32_t source_codes(const uint8_t* source, int, int step) {
        return split_nibbles(source + 2, step);
    }
};

struct Q4_1 : Format<Scaling::affine, 4, 1, 20, 2> {
    static uint32_t source_codes(const uint8_t* source, int, int step) {
        return split_nibbles(source + 4, step);
    }
};

struct Q5_0 : Format<Scaling::symmetric, 5, 1, 22, 1> {
    static uint32_t source_codes(const uint8_t* source, int, int step) {
        return split_nibbles(source + 6, step) | fifth_bits(source + 2, step);
    }
};

struct Q5_1 : Format<Scaling::affine, 5, 1, 24, 2> {
    static uint32_t source_codes(const uint8_t* source, int, int step) {
        return split_nibbles(source + 8, step) | fifth_bits(source + 4, step);
    }
};

// Codes that stand for sixteen unevenly spaced levels.
template <class Base>
struct NonLinear : Base {
    static constexpr bool is_small = false;
    static constexpr int bias = kWeightBias;

    static SAYSO_INLINE Ints weights(const uint8_t* group, int block, int step) {
        constexpr auto b = [](int level) { return uint8_t(level + bias); };
        static constexpr uint8_t levels[] = {b(-127), b(-104), b(-83), b(-65), b(-49), b(-35),
                                             b(-22),  b(-10),  b(1),   b(13),  b(25),  b(38),
                                             b(53),   b(69),   b(89),  b(113)};
        return look_up(levels, Ints(Base::codes(group, block, step)));
    }
};

using IQ4_NL = NonLinear<Q4_0>;

struct IQ4_XS : NonLinear<Format<Scaling::symmetric, 4, 8, 136, 1, 8>> {
    static uint8_t source_byte(const uint8_t* source, int block) {
        const int low = word(source, 1) >> 4 * block & 15,
                  high = word(source, 0) >> (16 + 2 * block) & 3;
        return uint8_t((low | high << 4) - 32);
    }
    static uint32_t source_codes(const uint8_t* source, int block, int step) {
        return split_nibbles(source + 8 + 16 * block, step);
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int block, int) {
        return half_field(group, 0) * byte_field(group, block);
    }
};

// Floats of four bits, which doubled are integers, under a power of two.
struct MXFP4 : Format<Scaling::symmetric, 4, 1, 17, 0, 1> {
    static constexpr int bias = is_small ? 16 : kWeightBias, largest = bias + 12;

    // The exponent of half the scale. Where that would be denormal, the scale becomes zero.
    static uint8_t source_byte(const uint8_t* source, int) {
        return uint8_t(greater(source[0] - 1, 0));
    }
    static uint32_t source_codes(const uint8_t* source, int, int step) {
        return split_nibbles(source + 1, step);
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int, int) {
        return abs(Floats(Words(load_i8(group)) << 23));
    }
    static SAYSO_INLINE Ints weights(const uint8_t* group, int block, int step) {
        constexpr auto b = [](int level) { return uint8_t(level + bias); };
        static constexpr uint8_t levels[] = {b(0),  b(1),  b(2),  b(3),  b(4),  b(6),
                                             b(8),  b(12), b(0),  b(-1), b(-2), b(-3),
                                             b(-4), b(-6), b(-8), b(-12)};
        return look_up(levels, Ints(codes(group, block, step)));
    }
};

// Q4_K and Q5_K give each block a 6-bit scale and minimum, which we widen to bytes.
template <int Bits, int SourceBytes>
struct AffineGroup : Format<Scaling::affine, Bits, 8, SourceBytes, 2, 16> {
    using Base = Format<Scaling::affine, Bits, 8, SourceBytes, 2, 16>;

    static uint8_t source_byte(const uint8_t* source, int field) {
        const int block = field / 2, is_minimum = field % 2;
        const uint8_t six_and_two = source[4 + 4 * is_minimum + block % 4];
        const int nibble = source[12 + block % 4] >> 4 * is_minimum & 15;
        const int value = block < 4 ? six_and_two & 63 : nibble | six_and_two >> 6 << 4;
        return uint8_t(is_minimum ? -value : value);
    }
    static uint32_t source_codes(const uint8_t* source, int block, int step) {
        const uint8_t* nibbles = source + SourceBytes - 128 + block / 2 * 32;
        const uint32_t low = word(nibbles, step) >> (block % 2 * 4) & 15 * kEachByte;
        return Bits == 4 ? low : low | (word(source + 16, step) >> block & kEachByte) << 4;
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int block, int) {
        return Base::half_field(group, 0) * Base::byte_field(group, 2 * block);
    }
    static SAYSO_INLINE Floats offset(const uint8_t* group, int block, int) {
        return Base::half_field(group, 1) * Base::byte_field(group, 2 * block + 1);
    }
};

using Q4_K = AffineGroup<4, 144>;
using Q5_K = AffineGroup<5, 176>;

struct Q6_K : Format<Scaling::halves, 6, 8, 210, 1, 16> {
    static constexpr int halves_at = 208;

    static uint8_t source_byte(const uint8_t* source, int field) { return source[192 + field]; }
    static uint32_t source_codes(const uint8_t* source, int block, int step) {
        const int half = block / 4, quarter = block % 4;
        const uint32_t low = word(source + 64 * half + quarter % 2 * 32, step) >> (quarter / 2 * 4);
        return (low & 15 * kEachByte) | bit_pairs(source + 128, block, step) << 4;
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int block, int half) {
        return half_field(group, 0) * byte_field(group, 2 * block + half);
    }
};

struct Q3_K : Format<Scaling::halves, 3, 8, 110, 1, 16> {
    static constexpr int halves_at = 108;

    static uint8_t source_byte(const uint8_t* source, int field) {
        const int low = source[96 + field % 8] >> (field / 8 * 4) & 15;
        const int high = source[104 + field % 4] >> (field / 4 * 2) & 3;
        return uint8_t((low | high << 4) - 32);
    }
    static uint32_t source_codes(const uint8_t* source, int block, int step) {
        return bit_pairs(source + 32, block, step) | (word(source, step) >> block & kEachByte) << 2;
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int block, int half) {
        return half_field(group, 0) * byte_field(group, 2 * block + half);
    }
};

// A byte field has a scale in its low nibble, and a minimum in its high one.
struct Q2_K : Format<Scaling::affine_halves, 2, 8, 84, 2, 16> {
    static constexpr int halves_at = 80;

    static uint8_t source_byte(const uint8_t* source, int field) { return source[field]; }
    static uint32_t source_codes(const uint8_t* source, int block, int step) {
        return bit_pairs(source + 16, block, step);
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int block, int half) {
        return half_field(group, 0) * to_floats(byte_lanes(group, 2 * block + half) & 15);
    }
    static SAYSO_INLINE Floats offset(const uint8_t* group, int block, int half) {
        return -half_field(group, 1) * to_floats(byte_lanes(group, 2 * block + half) >> 4 & 15);
    }
};

// What the types of coded.h are decoded to: a byte for each weight, and a float for each 16.
struct Decoded : Format<Scaling::halves, 8, 1, 0, 4> {
    static SAYSO_INLINE Floats scale(const uint8_t* group, int, int half) {
        return load<Floats>(group + half * kVectorBytes);
    }
};

// Unquantized weights: a panel is one vector for each input.
template <int Size>
struct FloatFormat {
    static constexpr TypeLayout layout{1, Size, Size};
};

struct F32 : FloatFormat<4> {
    static SAYSO_INLINE Floats values(const uint8_t* p) { return load<Floats>(p); }
};

struct F16 : FloatFormat<2> {
    static SAYSO_INLINE Floats values(const uint8_t* p) { return load_f16(p); }
};

struct BF16 : FloatFormat<2> {
    static SAYSO_INLINE Floats values(const uint8_t* p) { return Floats(Words(load_u16(p)) << 16); }
};

template <class Type>
constexpr bool is_quantized = Type::layout.group > 1;

// The format in which a tile reads a type.
template <class Visitor>
SAYSO_INLINE auto with_format(WeightType type, Visitor visit) {
    switch (type) {
        case WeightType::F32: return visit(F32{});
        case WeightType::F16: return visit(F16{});
        case WeightType::BF16: return visit(BF16{});
        case WeightType::Q8_0: return visit(Q8_0{});
        case WeightType::Q4_0: return visit(Q4_0{});
        case WeightType::Q4_1: return visit(Q4_1{});
        case WeightType::Q5_0: return visit(Q5_0{});
        case WeightType::Q5_1: return visit(Q5_1{});
        case WeightType::Q4_K: return visit(Q4_K{});
        case WeightType::Q5_K: return visit(Q5_K{});
        case WeightType::Q6_K: return visit(Q6_K{});
        case WeightType::IQ4_NL: return visit(IQ4_NL{});
        case WeightType::IQ4_XS: return visit(IQ4_XS{});
        case WeightType::MXFP4: return visit(MXFP4{});
        case WeightType::Q3_K: return visit(Q3_K{});
        case WeightType::Q2_K: return visit(Q2_K{});
        default: return visit(Decoded{});
    }
}

// The panels of one tile take turns group by group, so that a product reads a single run of memory.
constexpr int kUnitStrips = kBlockVectors / kTilePanels;

template <class Type>
constexpr size_t kGroupBytes = Type::layout.packed_bytes * kLanes;

template <class Type, class Byte>
SAYSO_INLINE Byte* group_in(Byte* strip, size_t group, int panel) {
    return strip + (group * kTilePanels + panel) * kGroupBytes<Type>;
}

template <class Type>
SAYSO_INLINE uint8_t* group_of_row(const Matrix& matrix, int row, size_t group) {
    const int panel = row / kLanes;
    uint8_t* strip = matrix.panels + panel / kTilePanels * (matrix.unit_bytes / kUnitStrips);
    return group_in<Type>(strip, group, panel % kTilePanels);
}

}  // namespace sayso::SAYSO_ISA
