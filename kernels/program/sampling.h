// What sampling and scoring need from a whole row of logits. Ties go to the lower id, and a token
// whose logit is minus infinity is never returned.
#pragma once

#include <vector>

#include "kernels.h"

namespace sayso {

struct Logits {
    const float* values;
    int count;
};

enum class Cut { top_k, top_p, min_p, draw };

// The tokens that pass a filter at this temperature: best first for top_k, otherwise by id.
// For a draw, the value is a uniform number and the result is the one token that it selects.
std::vector<int32_t> narrow(const Kernels&, Logits, Cut, double value, float temperature);

double log_sum_exp(const Kernels&, Logits);

// 1 for the best token.
int rank_of(const Kernels&, Logits, int token);

}  // namespace sayso
