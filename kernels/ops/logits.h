// Passes over a whole row of logits.
#pragma once

#include "ops/vectors.h"

namespace sayso::SAYSO_ISA {

SAYSO_INLINE Floats load_logits(const float* logits, int first, int count) {
    if (first + kLanes <= count) return load<Floats>(logits + first);
    float padded[kLanes];
    for (int i = 0; i < kLanes; ++i) padded[i] = first + i < count ? logits[first + i] : -kInfinity;
    return load<Floats>(padded);
}

inline float maximum(const float* logits, int count) {
    Floats even = splat(-kInfinity), odd = even;
    for (int i = 0; i < count; i += 2 * kLanes) {
        even = max(load_logits(logits, i, count), even);
        odd = max(load_logits(logits, i + kLanes, count), odd);
    }
    return max_lanes(max(even, odd));
}

// The sum of exp((logit - top) x scale) over each chunk.
inline void chunk_masses(const float* logits, int count, float top, float scale, float* masses) {
    for (int first = 0; first < count; first += kLogitChunk) {
        Floats mass{};
        for (int i = first; i < lesser(first + kLogitChunk, count); i += kLanes) {
            const Floats exponent = (load_logits(logits, i, count) - top) * (scale * kLog2E);
            mass += exponent > -90.0f ? exp2(exponent) : Floats{};
        }
        masses[first / kLogitChunk] = sum_lanes(mass);
    }
}

// Lists ids whose logit reaches a finite floor, from the cursor until the row or the room ends.
inline int collect(const float* logits, int* cursor, int count, float floor, int32_t* ids,
                   int room) {
    int found = 0, first = *cursor;
    for (; first < count && found + kLanes <= room; first += kLanes) {
        unsigned lanes = at_least(load_logits(logits, first, count), splat(floor));
        for (; lanes; lanes &= lanes - 1) ids[found++] = first + __builtin_ctz(lanes);
    }
    *cursor = first;
    return found;
}

}  // namespace sayso::SAYSO_ISA
