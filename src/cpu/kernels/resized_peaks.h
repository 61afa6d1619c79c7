#pragma once

#include <cstdint>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

struct Heatmaps {
  const float* data = nullptr;  // [boxes, channels, size.h, size.w]
  int64_t boxes = 0;
  int64_t channels = 0;
  Plane size;
};

/// The maximum that each map would have if it were resized bicubically to its box's entry of `sizes` ([boxes, 2],
/// height first), and the flat position of that in the resized map. NaN wins, and the first of equal values.
///
/// A size below 1, above 2^20 or of more than 2^28 pixels in all is an input error.
void resized_peaks(const Heatmaps& maps, const float* sizes, float* values, int64_t* positions, Workers& workers);

}  // namespace boxwright::cpu
