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
    symmetric,  // scale x signed code
    halves,     // the same, with a scale for each 16
    affine,     // scale x unsigned code + offset
};

template <Scaling S, int Bits, int Blocks, int SourceBytes, int HalfFields, int ByteFields = 0>
struct Format {
    static constexpr Scaling scaling = S;
    static constexpr int bits = Bits, blocks = Blocks;
    static constexpr int half_fields = HalfFields, byte_fields = ByteFields;
    static constexpr int header_bytes = 2 * HalfFields + ByteFields;
    static constexpr TypeLayout layout{Blocks * kBlockSize, SourceBytes,
                                       header_bytes + Blocks * Bits * 4};
    static constexpr int halves_at = 0;
    // Small weights go to dot_small as the unsigned codes that they are, the others to dot_bytes.
    static constexpr bool is_small = S == Scaling::affine || (kShortSums && Bits < 8);
    static constexpr int code_bias = S == Scaling::affine ? 0 : 1 << (Bits - 1);
    static constexpr int bias = is_small ? code_bias : kWeightBias;  // in what weights() gives

    static uint8_t source_byte(const uint8_t*, int) { return 0; }

    static SAYSO_INLINE Floats half_field(const uint8_t* group, int field) {
        return load_f16(group + 2 * field * kLanes);
    }
    static SAYSO_INLINE Floats byte_field(const uint8_t* group, int field) {
        return to_floats(load_i8(group + (2 * HalfFields + field) * kLanes));
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int, int) {
        return half_field(group, 0);
    }
    static SAYSO_INLINE Floats offset(const uint8_t* group, int) { return half_field(group, 1); }

    // Four vectors of nibbles, then one vector for each further bit.
    static SAYSO_INLINE Words codes(const uint8_t* group, int block, int step) {
        const uint8_t* vectors = group + header_bytes * kLanes + block * Bits * kVectorBytes;
        const auto vector = [&](int index) { return load<Words>(vectors + index * kVectorBytes); };
        if constexpr (Bits == 8) return vector(step);
        const Words low = vector(step % 4) >> (step / 4 * 4) & 15 * kEachByte;
        if constexpr (Bits == 4) return low;
        constexpr int extra = Bits - 4;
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

struct IQ4_NL : Q4_0 {
    static constexpr bool is_small = false;
    static constexpr int bias = kWeightBias;

    static SAYSO_INLINE Ints weights(const uint8_t* group, int block, int step) {
        constexpr auto b = [](int level) { return uint8_t(level + bias); };
        static constexpr uint8_t levels[] = {b(-127), b(-104), b(-83), b(-65), b(-49), b(-35),
                                             b(-22),  b(-10),  b(1),   b(13),  b(25),  b(38),
                                             b(53),   b(69),   b(89),  b(113)};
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
    static SAYSO_INLINE Floats offset(const uint8_t* group, int block) {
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
        const uint32_t high = word(source + 128 + 32 * half, step) >> 2 * quarter;
        return (low & 15 * kEachByte) | (high & 3 * kEachByte) << 4;
    }
    static SAYSO_INLINE Floats scale(const uint8_t* group, int block, int half) {
        return half_field(group, 0) * byte_field(group, 2 * block + half);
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
    }
    __builtin_unreachable();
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

inline TypeLayout layout(WeightType type) {
    return with_format(type, [](auto format) { return decltype(format)::layout; });
}

}  // namespace sayso::SAYSO_ISA
