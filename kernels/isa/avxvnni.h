// AVX2 with VNNI, as on Intel's laptops and desktops since Alder Lake.
#pragma once

#include "isa/avx2_common.h"

// AVX-512 has the same two instructions in another encoding, which lets its machines test this set.
#ifdef SAYSO_VNNI_AS_AVX512
#define SAYSO_VNNI_ENCODING ""
#else
#define SAYSO_VNNI_ENCODING "%{vex%} "
#endif

namespace sayso::avxvnni {

constexpr int kWeightBias = 128;  // vpdpbusd multiplies unsigned by signed bytes
constexpr bool kShortSums = false;

inline Ints dot_bytes(Ints sum, Ints weights, Ints inputs) {
    asm(SAYSO_VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(inputs));
    return sum;
}
inline Ints dot_pairs(Ints sum, Ints a, Ints b) {
    asm(SAYSO_VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}
inline Ints dot_small(Ints sum, Ints weights, Ints inputs) {
    return dot_bytes(sum, weights, inputs);
}

}  // namespace sayso::avxvnni
