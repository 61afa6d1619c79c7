#pragma once

#include <cstdint>
#include <vector>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// Greedy non-maximum suppression of [count, 4] boxes (x1, y1, x2, y2).
///
/// A box is dropped if its IoU with a better, kept box of its class exceeds `threshold`. `classes` may be null.
/// Returns the first `limit` kept indices by descending score, with NaN first and the lowest index first among equals.
/// T is float or double.
template <class T>
std::vector<int64_t> nms(const T* boxes, const T* scores, const int64_t* classes, int64_t count, double threshold,
                         int64_t limit, Workers& workers);

}  // namespace boxwright::cpu
