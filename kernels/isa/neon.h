// 64-bit Arm with the dot-product instructions of Armv8.2.
#pragma once

#include <arm_neon.h>

#include <cstdint>
#include <cstring>

namespace sayso::neon {

constexpr int kLanes = 4;
constexpr int kTileRows = 6;
constexpr int kTilePanels = 2;
constexpr int kAttentionVectors = 2;
constexpr int kWeightBias = 0;
constexpr bool kShortSums = false;

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
// Neither fmax nor fmaxnm gives b whenever one of the two is NaN.
inline Floats max(Floats a, Floats b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
inline float sum_lanes(Floats v) { return vaddvq_f32(v); }
inline float max_lanes(Floats v) { return vmaxvq_f32(v); }
inline unsigned at_least(Floats a, Floats b) {
    return vaddvq_s32(Ints(vcgeq_f32(a, b)) & Ints{1, 2, 4, 8});
}
inline Ints nearest(Floats v) { return vcvtnq_s32_f32(v); }

inline uint8x8_t load_8_bytes(const void* p) { return vld1_u8((const uint8_t*)p); }
inline Floats load_f16(const void* p) { return vcvt_f32_f16(vreinterpret_f16_u8(load_8_bytes(p))); }
inline Ints load_u16(const void* p) { return Ints(vmovl_u16(uint16x4_t(load_8_bytes(p)))); }
inline Ints load_i8(const void* p) {
    int32_t bytes;
    std::memcpy(&bytes, p, sizeof bytes);
    return vmovl_s16(vget_low_s16(vmovl_s8(int8x8_t(vdup_n_s32(bytes)))));
}
inline void store_i8(void* p, Ints v) {
    const int16x4_t shorts = vmovn_s32(v);
    const int32_t bytes = vget_lane_s32(int32x2_t(vmovn_s16(vcombine_s16(shorts, shorts))), 0);
    std::memcpy(p, &bytes, sizeof bytes);
}
inline void store_i16(void* p, Ints v) { vst1_u8((uint8_t*)p, uint8x8_t(vmovn_s32(v))); }

inline Ints look_up(const uint8_t* table, Ints nibbles) {
    return Ints(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(nibbles)));
}

inline Ints dot_pairs(Ints sum, Ints a, Ints b) {
    const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
    const int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(y)), high = vmull_high_s16(x, y);
    return vaddq_s32(sum, vpaddq_s32(low, high));
}
// Every lane has the same inputs, and this form of sdot saves broadcasting them.
inline Ints dot_bytes(Ints sum, Ints weights, Ints inputs) {
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(weights), "w"(inputs[0]));
    return sum;
}
inline Ints dot_small(Ints sum, Ints weights, Ints inputs) {
    return dot_bytes(sum, weights, inputs);
}

}  // namespace sayso::neon
