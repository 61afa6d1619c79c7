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

/// Images that lie among tokens, row by row, and where each query samples them.
struct SampleSums {
  int64_t batch = 0;
  int64_t tokens = 0;  // From one image to the next.
  int64_t groups = 0;
  int64_t width = 0;  // The channels of a group.
  int64_t queries = 0;
  int64_t points = 0;  // Of each query in each group.
  Plane size;

  const float* images = nullptr;   // [batch, tokens, groups, width], from the first pixel on.
  const float* rows = nullptr;     // [batch, groups, queries, points]
  const float* columns = nullptr;  // Likewise.
  const float* gains = nullptr;    // Likewise.
  const float* addend = nullptr;   // Optional, shaped like the output.
};

/// Writes the sums of such samples over each query's points, as [batch, queries, groups, width].
void sum_samples(const SampleSums& problem, float* output, Workers& workers);

}  // namespace boxwright::cpu
