// The tables that define some weight types. Python supplies each once, for the whole process.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels.h"

namespace sayso {

void set_codebook(WeightType type, const uint8_t* bytes, size_t size);
// Null for a type that needs none. A type whose codebook has not been set is refused.
const uint8_t* codebook_of(WeightType type);

}  // namespace sayso
