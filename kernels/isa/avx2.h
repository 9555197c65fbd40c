#pragma once

#include "isa/avx2_common.h"

namespace sayso::avx2 {

constexpr int kWeightBias = 0;
constexpr bool kShortSums = true;

// The empty assembly stops GCC from postponing the additions and spilling the products.
inline Ints dot_pairs(Ints sum, Ints a, Ints b) {
    sum = Ints(_mm256_add_epi32(__m256i(sum), _mm256_madd_epi16(__m256i(a), __m256i(b))));
    asm("" : "+x"(sum));
    return sum;
}
inline Ints dot_small(Ints sum, Ints weights, Ints inputs) {
    const __m256i pairs = _mm256_maddubs_epi16(__m256i(weights), __m256i(inputs));
    sum = Ints(_mm256_add_epi16(__m256i(sum), pairs));
    asm("" : "+x"(sum));
    return sum;
}
// vpmaddubsw saturates on biased weights, so their signs move to the inputs instead.
inline Ints dot_bytes(Ints sum, Ints weights, Ints inputs) {
    const __m256i w = __m256i(weights);
    const __m256i pairs =
        _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(__m256i(inputs), w));
    return dot_pairs(sum, Ints(pairs), Ints(_mm256_set1_epi16(1)));
}

}  // namespace sayso::avx2
