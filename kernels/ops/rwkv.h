// RWKV's recurrences.
#pragma once

#include "ops/activation.h"
#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

// Blends each row with the one before it, once for each output.
inline void shift(const Recurrence& r, int part, float* previous, int first_row, int end_row) {
    const int column = part * r.part_width, width = r.width;
    for (int row = first_row; row < end_row; ++row) {
        const float* now = row_of(r.inputs[0], row) + column;
        for (int out = 0; out < r.output_count; ++out) {
            const float* mix = r.parameters + out * width + column;
            for (int first = 0; first < r.part_width; first += kBlockSize) {
                write_block(r.outputs[out], row, column + first, false, [&](int i) {
                    const Floats x = load<Floats>(now + first + i);
                    const Floats change = load<Floats>(previous + first + i) - x;
                    return fma(change, load<Floats>(mix + first + i), x);
                });
            }
        }
        std::memcpy(previous, now, r.part_width * sizeof(float));
    }
}

// RWKV-4: a decaying weighted mean of values, kept relative to its largest exponent.
// Inputs: receptance, key, value. Parameters: decay, bonus.
inline void wkv4(const Recurrence& r, int part, float* state, int first_row, int end_row) {
    const int column = part * kBlockSize, width = r.width;
    for (int row = first_row; row < end_row; ++row) {
        write_block(r.outputs[0], row, column, false, [&](int i) {
            const auto input = [&](int n) {
                return load<Floats>(row_of(r.inputs[n], row) + column + i);
            };
            float *sums = state + i, *weights = sums + kBlockSize, *tops = weights + kBlockSize;
            const Floats key = input(1), value = input(2);
            const Floats sum = load<Floats>(sums), weight = load<Floats>(weights);
            const Floats top = weight == 0.0f ? splat(-1e30f) : load<Floats>(tops);

            const Floats favoured = key + load<Floats>(r.parameters + width + column + i);
            const Floats peak = max(top, favoured), past = exp(top - peak),
                         own = exp(favoured - peak);
            const Floats mean = fma(past, sum, own * value) / fma(past, weight, own);

            const Floats decayed = top + load<Floats>(r.parameters + column + i);
            const Floats next = max(decayed, key), kept = exp(decayed - next),
                         added = exp(key - next);
            store(sums, fma(kept, sum, added * value));
            store(weights, fma(kept, weight, added));
            store(tops, next);
            return times_sigmoid(mean, input(0));
        });
    }
}

struct alignas(64) Head {
    float values[kRwkvHead];

    SAYSO_INLINE Floats operator[](int i) const { return load<Floats>(values + i); }
};

// state[key][value] = state x decay - erase (state . direction) + key value; returns its reading.
SAYSO_INLINE void update_state(float* state, const float* receptance, const Head& decay,
                               const Head& direction, const Head& erase, const Head& key,
                               const Head& value, Head& reading) {
    constexpr int V = 4;
    for (int first = 0; first < kRwkvHead; first += V * kLanes) {
        Floats along[V] = {}, read[V] = {};
        for (int k = 0; k < kRwkvHead; ++k) {
            SAYSO_UNROLL
            for (int v = 0; v < V; ++v)
                along[v] = fma(load<Floats>(state + k * kRwkvHead + first + v * kLanes),
                               splat(direction.values[k]), along[v]);
        }
        for (int k = 0; k < kRwkvHead; ++k) {
            const Floats kept = splat(decay.values[k]), erased = splat(-erase.values[k]);
            const Floats written = splat(key.values[k]), asked = splat(receptance[k]);
            SAYSO_UNROLL
            for (int v = 0; v < V; ++v) {
                float* cell = state + k * kRwkvHead + first + v * kLanes;
                const Floats change = fma(along[v], erased, value[first + v * kLanes] * written);
                const Floats next = fma(load<Floats>(cell), kept, change);
                store(cell, next);
                read[v] = fma(next, asked, read[v]);
            }
        }
        SAYSO_UNROLL
        for (int v = 0; v < V; ++v) store(reading.values + first + v * kLanes, read[v]);
    }
}

// RWKV-7, for one head. Inputs: receptance, key, value, gate, the sigmoids for decay and learning
// rate, and after the first layer that layer's value with the sigmoid that mixes it in.
// Parameters: k_k, k_a, r_k, and the weight and bias of the group norm.
inline void wkv7(const Recurrence& r, int head, float* state, int first_row, int end_row) {
    const int column = head * kRwkvHead, width = r.width;
    const auto parameter = [&](int n, int i) {
        return load<Floats>(r.parameters + n * width + column + i);
    };
    for (int row = first_row; row < end_row; ++row) {
        const auto input = [&](int n, int i) {
            return load<Floats>(row_of(r.inputs[n], row) + column + i);
        };
        Head decay, direction, erase, key, value, reading;
        Floats bonus{}, total{};
        for (int i = 0; i < kRwkvHead; i += kLanes) {
            const Floats own = input(2, i);
            store(value.values + i,
                  r.input_count > 6 ? fma(input(6, i) - own, input(7, i), own) : own);
            store(decay.values + i, exp(input(4, i) * -0.606531f));
            store(direction.values + i, input(1, i) * parameter(0, i));
            store(key.values + i,
                  input(1, i) * fma(input(5, i) - 1.0f, parameter(1, i), splat(1.0f)));
            bonus = fma(input(0, i) * key[i], parameter(2, i), bonus);
        }
        const float length = __builtin_sqrtf(sum_of_squares(direction.values, kRwkvHead));
        for (int i = 0; i < kRwkvHead; i += kLanes) {
            store(direction.values + i, direction[i] / greater(length, 1e-12f));
            store(erase.values + i, direction[i] * input(5, i));
        }
        update_state(state, row_of(r.inputs[0], row) + column, decay, direction, erase, key, value,
                     reading);

        for (int i = 0; i < kRwkvHead; i += kLanes) total += reading[i];
        const float mean = sum_lanes(total) / kRwkvHead;
        const float variance = sum_of_squares(reading.values, kRwkvHead, mean) / kRwkvHead;
        const float scale = 1 / __builtin_sqrtf(variance + 64e-5f), extra = sum_lanes(bonus);
        for (int first = 0; first < kRwkvHead; first += kBlockSize) {
            write_block(r.outputs[0], row, column + first, false, [&](int offset) {
                const int i = first + offset;
                const Floats normed =
                    fma((reading[i] - mean) * scale, parameter(3, i), parameter(4, i));
                return fma(value[i], splat(extra), normed) * input(3, i);
            });
        }
    }
}

}  // namespace sayso::SAYSO_ISA
