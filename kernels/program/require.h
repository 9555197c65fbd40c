#pragma once

#include <stdexcept>

namespace sayso {

// Kernels trust their arguments, so everything that comes from Python passes through this first.
inline void require(bool condition, const char* otherwise) {
    if (!condition) throw std::invalid_argument(otherwise);
}

}  // namespace sayso
