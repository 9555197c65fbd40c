// Compiled once for each instruction set, which SAYSO_ISA and SAYSO_ISA_HEADER name.
#include "matmul/pack.h"
#include "matmul/project.h"
#include "ops/attention.h"
#include "ops/clamp.h"
#include "ops/embed.h"
#include "ops/logits.h"
#include "ops/recurrence.h"

namespace sayso::SAYSO_ISA {

extern const Kernels kernels;
const Kernels kernels{layout, quantize_weights, pack_row,     embed,  normalize,
                      clamp,  project,          store_row,    attend, merge_spans,
                      recur,  maximum,          chunk_masses, collect};

}  // namespace sayso::SAYSO_ISA
