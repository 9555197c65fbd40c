// What AVX2 has with and without VNNI: everything but the dot products.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace sayso::SAYSO_ISA {

constexpr int kLanes = 8;
constexpr int kTileRows = 4;
constexpr int kTilePanels = 2;
constexpr int kAttentionVectors = 2;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline float sum_lanes(Floats v) {
    __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
inline float max_lanes(Floats v) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
}
inline unsigned at_least(Floats a, Floats b) {
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}
inline Ints nearest(Floats v) { return Ints(_mm256_cvtps_epi32(v)); }

inline __m128i load_16_bytes(const void* p) { return _mm_loadu_si128((const __m128i*)p); }
inline Floats load_f16(const void* p) { return _mm256_cvtph_ps(load_16_bytes(p)); }
inline Ints load_u16(const void* p) { return Ints(_mm256_cvtepu16_epi32(load_16_bytes(p))); }
inline Ints load_i8(const void* p) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i*)p)));
}
inline __m128i narrow(Ints v) {
    const __m256i wide = __m256i(v);
    return _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
}
inline void store_i8(void* p, Ints v) {
    _mm_storel_epi64((__m128i*)p, _mm_packs_epi16(narrow(v), narrow(v)));
}
inline void store_i16(void* p, Ints v) { _mm_storeu_si128((__m128i*)p, narrow(v)); }

inline Ints look_up(const uint8_t* table, Ints nibbles) {
    const __m256i both_halves = _mm256_broadcastsi128_si256(load_16_bytes(table));
    return Ints(_mm256_shuffle_epi8(both_halves, __m256i(nibbles)));
}

}  // namespace sayso::SAYSO_ISA
