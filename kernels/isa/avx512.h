// AVX-512 with VNNI.
#pragma once

#include "isa/avx512_common.h"

namespace sayso::avx512 {

constexpr int kWeightBias = 128;  // vpdpbusd multiplies unsigned by signed bytes
constexpr bool kShortSums = false;

// Assembly, because GCC copies the accumulator around each use of these two intrinsics.
inline Ints dot_bytes(Ints sum, Ints weights, Ints inputs) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
    return sum;
}
inline Ints dot_pairs(Ints sum, Ints a, Ints b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
inline Ints dot_small(Ints sum, Ints weights, Ints inputs) {
    return dot_bytes(sum, weights, inputs);
}

}  // namespace sayso::avx512
