// Holding activations within bounds, as Gemma 4's vision encoder does around each product.
#pragma once

#include "ops/activation.h"
#include "ops/rows.h"

namespace sayso::SAYSO_ISA {

inline void clamp(const Clamp& a, const Rows& in, const Rows& out, int row) {
    for (int column = 0; column < in.stride; column += kBlockSize) {
        write_block(out, row, column, false, [&](int i) {
            const Floats raised = max(splat(a.low), load<Floats>(row_of(in, row) + column + i));
            const Floats within = -max(splat(-a.high), -raised);
            return gated(activate(a.activation, within), a.gate, row, column + i);
        });
    }
}

}  // namespace sayso::SAYSO_ISA
