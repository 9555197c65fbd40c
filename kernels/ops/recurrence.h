// Operations that carry a state from token to token. Each walks one sequence's rows in order, so
// its results cannot depend on how the rows were divided into steps.
#pragma once

#include "ops/convolution.h"
#include "ops/delta_rule.h"
#include "ops/mamba2.h"
#include "ops/rwkv.h"

namespace sayso::SAYSO_ISA {

inline void recur(const Recurrence& r, int part, float* state, int first_row, int end_row) {
    switch (r.kind) {
        case Recurrent::shift: return shift(r, part, state, first_row, end_row);
        case Recurrent::wkv4: return wkv4(r, part, state, first_row, end_row);
        case Recurrent::wkv7: return wkv7(r, part, state, first_row, end_row);
        case Recurrent::convolution: return convolve(r, part, state, first_row, end_row);
        case Recurrent::mamba2: return mamba2(r, part, state, first_row, end_row);
        case Recurrent::delta_rule: return delta_rule(r, part, state, first_row, end_row);
    }
}

}  // namespace sayso::SAYSO_ISA
