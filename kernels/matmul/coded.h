// The weight types that are decoded before they are multiplied: those defined by codebooks, and the
// ternary ones. They keep the file's bits, and share one tile, which reads the format `Decoded`.
//
// A packed group has a vector for each 32-bit word of the file's group, and then its f16 scale.
// Each type gives a run of eight weights at a time, as nibbles that number the levels of its
// codebook. The low nibbles are the first four weights, and a nibble's top bit is the sign.
#pragma once

#include "matmul/formats.h"

namespace sayso::SAYSO_ISA {

constexpr int kCodedGroup = 256;
constexpr uint32_t kSigns = 0x88888888u;

struct CodedGroup {
    const uint8_t* words;
    const uint8_t* codebook;

    SAYSO_INLINE Words word(unsigned byte) const { return load<Words>(words + byte * kLanes); }
    // A field that lies within one word, so many bits after a byte of the file's group.
    SAYSO_INLINE Words bits(unsigned byte, unsigned bit, int count) const {
        bit += 8 * byte;
        return word(bit / 32 * 4) >> bit % 32 & ((1u << count) - 1);
    }
    SAYSO_INLINE Words entries(Words indices) const {
        Words found{};
        SAYSO_UNROLL
        for (int lane = 0; lane < kLanes; ++lane)
            found[lane] = load<uint32_t>(codebook + kCodebookLevels + size_t(indices[lane]) * 4);
        return found;
    }
};

// Moves each of seven bits to the top of its weight's nibble.
SAYSO_INLINE Words spread_signs(Words seven) { return seven * (0x00204081u << 3) & kSigns; }
SAYSO_INLINE Words all_signs(Words eight) { return spread_signs(eight & 127) | eight >> 7 << 31; }
// The eighth sign makes the number of negative weights even.
SAYSO_INLINE Words even_signs(Words seven) {
    const Words signs = spread_signs(seven);
    return signs | (signs * 0x11111111u & 0x80000000u);
}

struct Coded {};

// A block's scale is the group's, times an odd number, divided by `Divisor`.
template <int Size, int Divisor>
struct CodedFormat : Coded {
    static constexpr TypeLayout layout{kCodedGroup, Size, Size};
    static constexpr int word_bytes = Size / 4 * 4, words_at = Size % 4;

    static SAYSO_INLINE const uint8_t* levels(CodedGroup g) { return g.codebook; }
    static SAYSO_INLINE Floats group_scale(CodedGroup g) {
        return load_f16(g.words + word_bytes * kLanes);
    }
    static SAYSO_INLINE Floats odd(Words number) {
        return to_floats(Ints(2 * number + 1)) * (1.0f / Divisor);
    }
};

struct IQ3_XXS : CodedFormat<98, 4> {
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        const auto four = [&](int i) { return g.entries(g.bits(8 * block, 16 * run + 8 * i, 8)); };
        return four(0) | four(1) << 4 | even_signs(g.bits(64 + 4 * block, 7 * run, 7));
    }
    static SAYSO_INLINE Floats scale(CodedGroup g, int block, int) {
        return odd(g.bits(64 + 4 * block, 28, 4));
    }
};

struct IQ3_S : CodedFormat<110, 1> {
    static SAYSO_INLINE Words four(CodedGroup g, int block, int step) {
        return g.entries(g.bits(8 * block, 8 * step, 8) | g.bits(64 + block, step, 1) << 8);
    }
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        return four(g, block, 2 * run) | four(g, block, 2 * run + 1) << 4 |
               all_signs(g.bits(72 + 4 * block, 8 * run, 8));
    }
    static SAYSO_INLINE Floats scale(CodedGroup g, int block, int) {
        return odd(g.bits(104, 4 * block, 4));
    }
};

struct IQ2_XXS : CodedFormat<66, 8> {
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        return g.entries(g.bits(8 * block, 8 * run, 8)) |
               even_signs(g.bits(8 * block + 4, 7 * run, 7));
    }
    static SAYSO_INLINE Floats scale(CodedGroup g, int block, int) {
        return odd(g.bits(8 * block + 4, 28, 4));
    }
};

struct IQ2_XS : CodedFormat<74, 8> {
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        return g.entries(g.bits(8 * block, 16 * run, 9)) |
               even_signs(g.bits(8 * block, 16 * run + 9, 7));
    }
    static SAYSO_INLINE Floats scale(CodedGroup g, int block, int half) {
        return odd(g.bits(64 + block, 4 * half, 4));
    }
};

struct IQ2_S : CodedFormat<82, 8> {
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        return g.entries(g.bits(4 * block, 8 * run, 8) | g.bits(64 + block, 2 * run, 2) << 8) |
               all_signs(g.bits(32 + 4 * block, 8 * run, 8));
    }
    static SAYSO_INLINE Floats scale(CodedGroup g, int block, int half) {
        return odd(g.bits(72 + block, 4 * half, 4));
    }
};

// In the IQ1 types, the sign is that of a small shift, which eight or more weights share.
struct IQ1_S : CodedFormat<50, 8> {
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        const Words high = g.bits(32 + 2 * block, 3 * run, 3);
        return g.entries(g.bits(4 * block, 8 * run, 8) | high << 8) |
               (-g.bits(32 + 2 * block, 15, 1) & kSigns);
    }
    static SAYSO_INLINE Floats scale(CodedGroup g, int block, int) {
        return odd(g.bits(32 + 2 * block, 12, 3));
    }
};

struct IQ1_M : CodedFormat<56, 8> {
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        const Words high = g.bits(32 + 2 * block, 4 * run, 3);
        return g.entries(g.bits(4 * block, 8 * run, 8) | high << 8) |
               (-g.bits(32 + 2 * block, 4 * run + 3, 1) & kSigns);
    }
    static SAYSO_INLINE Floats scale(CodedGroup g, int block, int half) {
        return odd(g.bits(48 + block / 2 * 2, block % 2 * 6 + 3 * half, 3));
    }
    // Its f16 is scattered over the nibbles that the blocks' scales leave free.
    static SAYSO_INLINE Floats group_scale(CodedGroup g) {
        Words joined{};
        for (int i = 0; i < 4; ++i) joined |= g.bits(48 + 2 * i, 12, 4) << 4 * i;
        uint16_t halves[kLanes];
        for (int lane = 0; lane < kLanes; ++lane) halves[lane] = uint16_t(joined[lane]);
        return load_f16(halves);
    }
};

template <int Size>
struct Ternary : CodedFormat<Size, 1> {
    static constexpr int words_at = 0;

    static SAYSO_INLINE const uint8_t* levels(CodedGroup) {
        static constexpr uint8_t levels[kCodebookLevels] = {uint8_t(-1), 0, 1, 2};
        return levels;
    }
    static SAYSO_INLINE Floats scale(CodedGroup, int, int) { return splat(1.0f); }
};

struct TQ2_0 : Ternary<66> {
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        const auto four = [&](int i) {
            return g.word(block / 4 * 32 + 8 * run + 4 * i) >> (block % 4 * 2) & 3 * kEachByte;
        };
        return four(0) | four(1) << 4;
    }
};

// A byte is a fraction in base three. Runs of 32, 16 and 4 bytes give one digit after another.
struct TQ1_0 : Ternary<54> {
    static SAYSO_INLINE Words four(CodedGroup g, unsigned first) {
        static constexpr uint8_t powers[] = {1, 3, 9, 27, 81};
        const unsigned bytes = first < 160 ? 32 : first < 240 ? 16 : 4;
        const unsigned start = first < 160 ? 0 : first < 240 ? 32 : 48, place = first - 5 * start;
        const Bytes rest = Bytes(g.word(start + place % bytes)) * powers[place / bytes];
        return Words(-((rest > 85) + (rest > 170)));
    }
    static SAYSO_INLINE Words nibbles(CodedGroup g, int block, int run) {
        return four(g, 32 * block + 8 * run) | four(g, 32 * block + 8 * run + 4) << 4;
    }
};

constexpr bool is_coded(WeightType type) { return type >= WeightType::IQ3_XXS; }

template <class Visitor>
SAYSO_INLINE auto with_coded_format(WeightType type, Visitor visit) {
    switch (type) {
        case WeightType::IQ3_XXS: return visit(IQ3_XXS{});
        case WeightType::IQ3_S: return visit(IQ3_S{});
        case WeightType::IQ2_XXS: return visit(IQ2_XXS{});
        case WeightType::IQ2_XS: return visit(IQ2_XS{});
        case WeightType::IQ2_S: return visit(IQ2_S{});
        case WeightType::IQ1_S: return visit(IQ1_S{});
        case WeightType::IQ1_M: return visit(IQ1_M{});
        case WeightType::TQ1_0: return visit(TQ1_0{});
        case WeightType::TQ2_0: return visit(TQ2_0{});
        default: __builtin_unreachable();
    }
}

// `out` is the first of the group's blocks in a strip of `Decoded` panels.
template <class Type>
void decode_group(CodedGroup group, uint8_t* out) {
    alignas(16) uint8_t levels[kCodebookLevels];
    for (int i = 0; i < kCodebookLevels; ++i)
        levels[i] = uint8_t(Type::levels(group)[i] + Decoded::bias);
    const Floats scale = Type::group_scale(group);
    for (int block = 0; block < kCodedGroup / kBlockSize; ++block) {
        uint8_t* vectors = group_in<Decoded>(out, block, 0);
        const auto put = [&](int index, auto vector) {
            store(vectors + index * kVectorBytes, vector);
        };
        put(0, scale * Type::scale(group, block, 0));
        put(1, scale * Type::scale(group, block, 1));
        SAYSO_UNROLL
        for (int run = 0; run < 4; ++run) {
            const Words nibbles = Type::nibbles(group, block, run);
            put(2 + 2 * run, look_up(levels, Ints(nibbles & 15 * kEachByte)));
            put(3 + 2 * run, look_up(levels, Ints(nibbles >> 4 & 15 * kEachByte)));
        }
    }
}

// Room for a piece of one unit, which stays in the first-level cache.
struct DecodedPiece {
    static constexpr int kInputs = 2 * kCodedGroup;
    alignas(64) uint8_t panels[kInputs * Decoded::layout.packed_bytes];
};

// The inputs of a unit from `first` on, or as many as fit, as a matrix of their own.
inline Matrix decode(const Matrix& matrix, int unit, int first, DecodedPiece& piece) {
    const int inputs = lesser(DecodedPiece::kInputs, matrix.inputs - first);
    const Matrix decoded{piece.panels, sizeof piece.panels, matrix.type, kBlockSize, inputs,
                         nullptr};
    with_coded_format(matrix.type, [&](auto format) {
        using Type = decltype(format);
        for (int row = 0; row < kBlockSize; row += kLanes)
            for (int i = 0; i < inputs; i += kCodedGroup) {
                const uint8_t* words =
                    group_of_row<Type>(matrix, unit * kBlockSize + row, (first + i) / kCodedGroup);
                decode_group<Type>({words, matrix.codebook},
                                   group_of_row<Decoded>(decoded, row, i / kBlockSize));
            }
    });
    return decoded;
}

}  // namespace sayso::SAYSO_ISA
