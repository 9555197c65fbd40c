// Vector arithmetic that every instruction set shares.
#pragma once

#include <cstring>

#include "kernels.h"
#include SAYSO_ISA_HEADER

// Tiles only stay in registers when their loops are unrolled whole.
#define SAYSO_UNROLL _Pragma("GCC unroll 16")
#define SAYSO_INLINE inline __attribute__((always_inline))

namespace sayso::SAYSO_ISA {

using Words = uint32_t __attribute__((vector_size(sizeof(Ints))));
using Bytes = uint8_t __attribute__((vector_size(sizeof(Ints))));

constexpr int kVectorBytes = sizeof(Ints);
constexpr int kBlockVectors = kBlockSize / kLanes;
constexpr float kInfinity = __builtin_inff();
constexpr float kLog2E = 1.44269504088896341f;

template <class Value>
SAYSO_INLINE Value load(const void* source) {
    Value value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

template <class Value>
SAYSO_INLINE void store(void* target, Value value) {
    std::memcpy(target, &value, sizeof value);
}

template <class Number>
constexpr Number lesser(Number a, Number b) {
    return a < b ? a : b;
}

template <class Number>
constexpr Number greater(Number a, Number b) {
    return a > b ? a : b;
}

SAYSO_INLINE Floats splat(float value) { return value - Floats{}; }
SAYSO_INLINE Ints splat(int32_t value) { return value - Ints{}; }
SAYSO_INLINE Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }
SAYSO_INLINE Floats abs(Floats v) { return Floats(Ints(v) & 0x7fffffff); }
SAYSO_INLINE Floats copy_sign(Floats magnitude, Floats sign) {
    return Floats(Words(magnitude) | (Words(sign) & 0x80000000u));
}

SAYSO_INLINE Ints lane_numbers() {
    constexpr int32_t numbers[kMaxLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Ints>(numbers);
}

// 2^x for x below 127. The relative error is 4e-5 at degree 4, and 2e-7 at degree 6.
// The floor keeps products of the result clear of denormals, which some processors trap on.
template <int Degree = 6>
SAYSO_INLINE Floats exp2(Floats x) {
    constexpr float taylor[] = {1.0f,           0.693147181f,   0.240226507f,   0.0555041087f,
                                0.00961812911f, 0.00133335581f, 0.000154035304f};
    x = max(x, splat(-90.0f));
    const Floats shifted = x + 0x1.8p23f;
    const Floats fraction = x - (shifted - 0x1.8p23f);
    Floats power = splat(taylor[Degree]);
    SAYSO_UNROLL
    for (int term = Degree - 1; term >= 0; --term)
        power = fma(power, fraction, splat(taylor[term]));
    return Floats(Words(power) + (Words(shifted) << 23));
}

inline float sum_of_squares(const float* values, int count, float mean = 0) {
    Floats sum{};
    for (int i = 0; i < count; i += kLanes) {
        const Floats centred = load<Floats>(values + i) - mean;
        sum = fma(centred, centred, sum);
    }
    return sum_lanes(sum);
}

SAYSO_INLINE float largest_magnitude(const float* values, int count) {
    Floats top{};
    for (int i = 0; i < count; i += kLanes) top = max(top, abs(load<Floats>(values + i)));
    return max_lanes(top);
}

}  // namespace sayso::SAYSO_ISA
