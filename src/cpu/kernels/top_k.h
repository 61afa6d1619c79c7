#pragma once

#include <cstdint>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// The k largest or smallest of each row of [rows, width], best first, as [rows, k] values and indices.
///
/// NaN is greatest, -0 equals 0, and the lowest index comes first among equals: with k == width, a stable sort.
/// T is float, double or int64_t.
template <class T>
void top_k(const T* input, T* values, int64_t* indices, int64_t rows, int64_t width, int64_t k, bool largest,
           Workers& workers);

}  // namespace boxwright::cpu
