// Pooling over bins that are rounded to whole pixels, as torchvision's are.
//
// RoIs are [count, 5] (image, x1, y1, x2, y2). An empty bin gives zeros, as does a RoI with a coordinate that is NaN or
// scales to beyond 2^30. One that names no image of the batch is an input error.
#pragma once

#include <cstdint>

#include "cpu/kernels/rois.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

struct RoiPool {
  FeatureLevel map;
  int64_t batch = 0;
  int64_t channels = 0;
  Plane pooled;
};

/// Writes [count, pooled.h, pooled.w, channels] maxima, and the pixel of each, or -1. NaN never wins.
void roi_max_pool(const RoiPool& pool, const float* rois, int64_t count, float* maxima, int32_t* pixels,
                  Workers& workers);

/// The channels are [pooled.h, pooled.w, c], and each bin is the mean of its own c: [count, pooled.h, pooled.w, c].
void position_sensitive_pool(const RoiPool& pool, const float* rois, int64_t count, float* means, Workers& workers);

}  // namespace boxwright::cpu
