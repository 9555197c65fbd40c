// AVX-512 without VNNI, as on Skylake servers.
#pragma once

#include "isa/avx512_common.h"

namespace sayso::avx512bw {

constexpr int kWeightBias = 0;
constexpr bool kShortSums = true;

// The empty assembly stops GCC from postponing the additions and spilling the products.
inline Ints dot_pairs(Ints sum, Ints a, Ints b) {
    sum = Ints(_mm512_add_epi32(__m512i(sum), _mm512_madd_epi16(__m512i(a), __m512i(b))));
    asm("" : "+v"(sum));
    return sum;
}
inline Ints dot_small(Ints sum, Ints weights, Ints inputs) {
    const __m512i pairs = _mm512_maddubs_epi16(__m512i(weights), __m512i(inputs));
    sum = Ints(_mm512_add_epi16(__m512i(sum), pairs));
    asm("" : "+v"(sum));
    return sum;
}
// vpmaddubsw saturates on biased weights, so their signs move to the inputs instead. A masked
// subtraction stands in for vpsignb; the mask and the magnitudes serve every row of a tile.
inline Ints dot_bytes(Ints sum, Ints weights, Ints inputs) {
    const __m512i w = __m512i(weights), x = __m512i(inputs);
    const __m512i flipped = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(w), __m512i{}, x);
    const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(w), flipped);
    return dot_pairs(sum, Ints(pairs), Ints(_mm512_set1_epi16(1)));
}

}  // namespace sayso::avx512bw
