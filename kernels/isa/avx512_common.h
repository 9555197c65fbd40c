// What AVX-512 has with and without VNNI: everything but the dot products.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace sayso::SAYSO_ISA {

constexpr int kLanes = 16;
constexpr int kTileRows = 6;
constexpr int kTilePanels = 2;
constexpr int kAttentionVectors = 4;

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline float sum_lanes(Floats v) { return _mm512_reduce_add_ps(v); }
inline float max_lanes(Floats v) { return _mm512_reduce_max_ps(v); }
inline unsigned at_least(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
inline Ints nearest(Floats v) { return Ints(_mm512_cvtps_epi32(v)); }

inline __m128i load_16_bytes(const void* p) { return _mm_loadu_si128((const __m128i*)p); }
inline __m256i load_32_bytes(const void* p) { return _mm256_loadu_si256((const __m256i*)p); }
inline Floats load_f16(const void* p) { return _mm512_cvtph_ps(load_32_bytes(p)); }
inline Ints load_u16(const void* p) { return Ints(_mm512_cvtepu16_epi32(load_32_bytes(p))); }
inline Ints load_i8(const void* p) { return Ints(_mm512_cvtepi8_epi32(load_16_bytes(p))); }
inline void store_i8(void* p, Ints v) {
    _mm_storeu_si128((__m128i*)p, _mm512_cvtepi32_epi8(__m512i(v)));
}
inline void store_i16(void* p, Ints v) {
    _mm256_storeu_si256((__m256i*)p, _mm512_cvtepi32_epi16(__m512i(v)));
}

inline Ints look_up(const uint8_t* table, Ints nibbles) {
    return Ints(
        _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_16_bytes(table)), __m512i(nibbles)));
}

}  // namespace sayso::SAYSO_ISA
