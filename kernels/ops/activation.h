#pragma once

#include "ops/vectors.h"

namespace sayso::SAYSO_ISA {

SAYSO_INLINE Floats times_sigmoid(Floats value, Floats x) {
    return value / (1.0f + exp2(-max(x * kLog2E, splat(-90.0f))));
}

// Abramowitz and Stegun 7.1.26: the absolute error is below 2e-7.
SAYSO_INLINE Floats erf(Floats x) {
    const Floats t = 1.0f / fma(abs(x), splat(0.3275911f), splat(1.0f));
    Floats series = splat(1.061405429f);
    constexpr float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    for (const float term : terms) series = fma(series, t, splat(term));
    return copy_sign(abs(1.0f - series * t * exp2(x * x * -kLog2E)), x);
}

SAYSO_INLINE Floats exp(Floats x) { return exp2(x * kLog2E); }

// log(1 + t) is 2 atanh(t / (2 + t)), whose series is quick for t up to 1.
SAYSO_INLINE Floats softplus(Floats x) {
    const Floats t = exp(-abs(x)), s = t / (2.0f + t);
    Floats series = splat(1.0f / 13);
    for (int term = 11; term > 0; term -= 2) series = fma(series, s * s, splat(1.0f / term));
    return fma(s + s, series, max(x, Floats{}));
}

// gpt-oss's variant, which also adds one to `up`.
SAYSO_INLINE Floats clamped_swiglu(Floats gate, Floats up, float limit) {
    const Floats lowest = splat(-limit);
    gate = -max(lowest, -gate);
    return times_sigmoid(gate * (1.0f - max(lowest, -max(lowest, up))), gate * 1.702f);
}

SAYSO_INLINE Floats activate(Activation activation, Floats x) {
    switch (activation) {
        case Activation::identity: return x;
        case Activation::silu: return times_sigmoid(x, x);
        case Activation::gelu: return x * 0.5f * (1.0f + erf(x * 0.707106781f));
        case Activation::gelu_tanh:
            return times_sigmoid(x, 1.595769122f * fma(x * x * 0.044715f, x, x));
        case Activation::sigmoid: return times_sigmoid(splat(1.0f), x);
        case Activation::tanh: return times_sigmoid(splat(2.0f), x + x) - 1.0f;
        case Activation::relu_squared: return max(x, Floats{}) * max(x, Floats{});
        case Activation::softplus: return softplus(x);
    }
    __builtin_unreachable();
}

}  // namespace sayso::SAYSO_ISA
