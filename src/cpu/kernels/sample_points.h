#pragma once

#include <cstdint>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// Where to sample, in pixels. Each array is [batch, count, groups]: every group of channels has its own points.
struct Points {
  const float* rows = nullptr;
  const float* columns = nullptr;
  const float* gains = nullptr;  // Multiply the samples, unless null.
  int64_t count = 0;
  int64_t groups = 1;
};

/// Samples [batch, size.h, size.w, channels] bilinearly into [batch, points.count, channels]. Around the images lie
/// zeros, as far as infinity. A point with a NaN coordinate gives NaN.
void sample_points(const float* images, int64_t batch, Plane size, int64_t channels, const Points& points,
                   float* output, Workers& workers);

}  // namespace boxwright::cpu
