// Storing a row's keys and values.
//
// The cache holds int16 with a scale per token and head. That is the size of f16, but finer, and it
// multiplies at twice the rate, in integer sums that are exact in any order.
#pragma once

#include "ops/norm.h"

namespace sayso::SAYSO_ISA {

constexpr float kInt16Range = 32767;

// One KV head's part of one page.
struct CachedSpan {
    float* key_scales;    // [token]
    float* value_scales;  // [token]
    int32_t* keys;        // [pair of dimensions][token]
    int32_t* values;      // [pair of tokens][dimension], but like the keys in a latent layer
};

SAYSO_INLINE int block_of(const KvLayer& layer, const Place& place, int page) {
    const PageTable& table = place.tables[layer.window > 0];
    return table.blocks[size_t(page - table.first_page) * layer.page_blocks + layer.block];
}

SAYSO_INLINE CachedSpan cached_span(const KvLayer& layer, int block, int kv_head) {
    float* scales = reinterpret_cast<float*>(layer.cache + block * layer.block_bytes +
                                             kv_head * layer.head_bytes);
    int32_t* keys = reinterpret_cast<int32_t*>(scales + 2 * kSpan);
    return {scales, scales + kSpan, keys, keys + layer.head_size / 2 * kSpan};
}

// Returns the value of one step.
inline float to_int16(const float* values, int count, float range, int16_t* codes) {
    const float inverse = range > 1e-30f ? kInt16Range / range : 0;
    for (int i = 0; i < count; i += kLanes)
        store_i16(codes + i, nearest(load<Floats>(values + i) * inverse));
    return range * (1 / kInt16Range);
}

inline void rotate(float* __restrict head, const float* __restrict cosines, int half) {
    const float* sines = cosines + half;
    for (int i = 0; i < half; ++i) {
        const float first = head[i], second = head[half + i];
        head[i] = first * cosines[i] - second * sines[i];
        head[half + i] = second * cosines[i] + first * sines[i];
    }
}

inline void transform_head(const HeadTransform& transform, const float* source, int size, int row,
                           float* head) {
    std::memcpy(head, source, size * sizeof(float));
    const Rows alone{head, nullptr, size};
    if (transform.norm.weight) normalize(transform.norm, alone, alone, 0);
    if (transform.rotated) rotate(head, row_of(transform.rotation, row), transform.rotated / 2);
}

// Scaled by its length, so that no product of a query and a key can overflow an int32.
inline float prepare_head(const HeadTransform& transform, const float* source, int size, int row,
                          int16_t* codes) {
    alignas(64) float head[kMaxHeadSize];
    transform_head(transform, source, size, row, head);
    return to_int16(head, size, __builtin_sqrtf(sum_of_squares(head, size)), codes);
}

// These two return the scale.
inline float store_key(const HeadTransform& transform, const float* source, int size, int row,
                       int32_t* keys, int slot) {
    int16_t codes[kMaxHeadSize];
    const float scale = prepare_head(transform, source, size, row, codes);
    for (int i = 0; i < size; i += 2) keys[i / 2 * kSpan + slot] = load<int32_t>(codes + i);
    return scale;
}

inline float store_value(const HeadTransform& transform, const float* source, int size, int row,
                         int32_t* values, int slot) {
    alignas(64) float head[kMaxHeadSize];
    int16_t codes[kMaxHeadSize];
    transform_head(transform, source, size, row, head);
    const float scale = to_int16(head, size, largest_magnitude(head, size), codes);
    uint8_t* target = reinterpret_cast<uint8_t*>(values + slot / 2 * size) + slot % 2 * 2;
    for (int i = 0; i < size; ++i) store(target + 4 * i, codes[i]);
    return scale;
}

inline void store_row(const KvStore& a, int row) {
    const int size = a.layer.head_size, value_size = a.layer.value_size;
    const Place& place = a.layer.places[row];
    const int block = block_of(a.layer, place, place.position / kSpan);
    const int slot = place.position % kSpan;
    for (int head = 0; head < a.layer.kv_heads; ++head) {
        const CachedSpan span = cached_span(a.layer, block, head);
        span.key_scales[slot] =
            store_key(a.transform, row_of(a.key, row) + head * size, size, row, span.keys, slot);
        span.value_scales[slot] = (a.layer.latent ? store_key : store_value)(
            a.value_transform, row_of(a.value, row) + head * value_size, value_size, row,
            span.values, slot);
    }
}

// Puts a span's latent rows, which are kept only in the order of keys, in that of values.
inline void as_values(const int32_t* keys, int size, int32_t* values) {
    using Eight = int16_t __attribute__((vector_size(16)));  // four tokens of two dimensions
    using Two = int64_t __attribute__((vector_size(16)));
    const auto by_dimension = [](Eight v) {
        return Two(Eight{v[0], v[2], v[1], v[3], v[4], v[6], v[5], v[7]});
    };
    constexpr int kLine = 16;  // dimensions whose values fill a line of the cache
    for (int first = 0; first < size; first += kLine) {
        for (int token = 0; token < kSpan; token += 4) {
            SAYSO_UNROLL
            for (int i = first; i < first + kLine; i += 4) {
                const Two a = by_dimension(load<Eight>(keys + i / 2 * kSpan + token));
                const Two b = by_dimension(load<Eight>(keys + (i / 2 + 1) * kSpan + token));
                store(values + token / 2 * size + i, Two{a[0], b[0]});
                store(values + (token / 2 + 1) * size + i, Two{a[1], b[1]});
            }
        }
    }
}

}  // namespace sayso::SAYSO_ISA
