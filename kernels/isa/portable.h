// The compiler's generic vectors, and the plainest statement of what each primitive means.
#pragma once

#include <cstdint>
#include <cstring>

namespace sayso::portable {

constexpr int kLanes = 4;
constexpr int kTileRows = 2;
constexpr int kTilePanels = 2;
constexpr int kAttentionVectors = 2;
constexpr int kWeightBias = 0;     // added to each signed weight before dot_bytes sees it
constexpr bool kShortSums = true;  // whether dot_small adds up in int16

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using UnsignedInts = uint32_t __attribute__((vector_size(16)));
using Shorts = int16_t __attribute__((vector_size(16)));
using UnsignedShorts = uint16_t __attribute__((vector_size(16)));

// Unfused: without hardware for it, a fused multiply-add is a slow library call.
inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
// b, if either is NaN.
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline float sum_lanes(Floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }
inline float max_lanes(Floats v) {
    v = max(v, Floats{v[2], v[3], v[0], v[1]});
    return v[0] > v[1] ? v[0] : v[1];
}
// One bit for each lane in which a >= b.
inline unsigned at_least(Floats a, Floats b) {
    const Ints bits = (a >= b) & Ints{1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
}
// Ties to even, for magnitudes below 2^22: the addition leaves no bits for a fraction.
inline Ints nearest(Floats v) { return (Ints(v + 0x1.8p23f) & 0x7fffff) - 0x400000; }

template <class Narrow>
inline Ints load_narrow(const void* p) {
    Narrow v[kLanes];
    std::memcpy(v, p, sizeof v);
    return Ints{v[0], v[1], v[2], v[3]};
}
template <class Narrow>
inline void store_narrow(void* p, Ints v) {
    const Narrow narrow[] = {Narrow(v[0]), Narrow(v[1]), Narrow(v[2]), Narrow(v[3])};
    std::memcpy(p, narrow, sizeof narrow);
}
inline Ints load_u16(const void* p) { return load_narrow<uint16_t>(p); }
inline Ints load_i8(const void* p) { return load_narrow<int8_t>(p); }
inline void store_i8(void* p, Ints v) { store_narrow<int8_t>(p, v); }
inline void store_i16(void* p, Ints v) { store_narrow<int16_t>(p, v); }
inline Floats load_f16(const void* p) {
    const Ints half = load_u16(p);
    const Floats magnitude = Floats((half & 0x7fff) << 13) * 0x1p112f;
    return half >= 0x8000 ? -magnitude : magnitude;
}

// Replaces each byte, which is below 16, with that entry of the table.
inline Ints look_up(const uint8_t* table, Ints nibbles) {
    uint8_t bytes[sizeof nibbles];
    std::memcpy(bytes, &nibbles, sizeof bytes);
    for (uint8_t& byte : bytes) byte = table[byte];
    std::memcpy(&nibbles, bytes, sizeof bytes);
    return nibbles;
}

inline Shorts low_bytes(Ints v) { return Shorts(UnsignedShorts(v) << 8) >> 8; }
inline Shorts high_bytes(Ints v) { return Shorts(v) >> 8; }
inline Ints low_shorts(Ints v) { return ((v & 0xffff) ^ 0x8000) - 0x8000; }

// Adds to each lane the products of its two int16 pairs. The sum must wrap: attention also
// multiplies a page's stale slots, which hold any numbers, and drops those lanes afterwards.
inline Ints dot_pairs(Ints sum, Ints a, Ints b) {
    const Ints low = low_shorts(a) * low_shorts(b), high = (a >> 16) * (b >> 16);
    return Ints(UnsignedInts(sum) + UnsignedInts(low) + UnsignedInts(high));
}
// Inputs are within 127, so the products of two bytes fit an int16.
inline Shorts byte_pairs(Ints weights, Ints inputs) {
    return low_bytes(weights) * low_bytes(inputs) + high_bytes(weights) * high_bytes(inputs);
}
// Adds to each lane the products of its four bytes. Every lane has the same inputs.
inline Ints dot_bytes(Ints sum, Ints weights, Ints inputs) {
    const Ints pairs = Ints(byte_pairs(weights, inputs));
    return sum + low_shorts(pairs) + (pairs >> 16);
}
// The same for weights from 0 to 127. With kShortSums, a lane of `sum` is two int16 sums instead,
// which the caller widens before they can overflow.
inline Ints dot_small(Ints sum, Ints weights, Ints inputs) {
    return Ints(Shorts(sum) + byte_pairs(weights, inputs));
}

}  // namespace sayso::portable
