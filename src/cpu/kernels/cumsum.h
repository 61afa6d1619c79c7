#pragma once

#include <cstdint>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// Along the rows of [rows, width]. T is float (summed as double, as in ATen), double or int64_t (which wraps).
template <class T>
void cumsum(const T* input, T* output, int64_t rows, int64_t width, Workers& workers);

}  // namespace boxwright::cpu
