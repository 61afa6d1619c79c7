#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "cpu/kernels/rois.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

struct RoiAlign {
  std::span<const FeatureLevel> levels;
  int64_t batch = 0;
  int64_t channels = 0;
  Plane pooled;
  int64_t sampling_ratio = 0;  // Samples along each side of a bin; if not positive, one for each pixel.
  bool aligned = false;
  // The channels are [pooled.h, pooled.w, c], and each bin pools its own c. As in torchvision, a bin that is too thin
  // for an adaptive sample then gives NaN.
  bool position_sensitive = false;

  int64_t pooled_channels() const {
    return position_sensitive ? channels / std::max<int64_t>(pooled.h * pooled.w, 1) : channels;
  }
};

/// Pools [count, 5] RoIs (image, x1, y1, x2, y2) into [count, pooled.h, pooled.w, pooled_channels()].
///
/// `roi_levels` picks the level of each RoI; if it is null, all use the first. A RoI gives zeros if its level does not
/// exist, its size is not finite, or an adaptive bin would span over 2^24 pixels. One that names no image of the batch
/// is an input error.
void roi_align(const RoiAlign& align, const float* rois, const int64_t* roi_levels, int64_t count, float* output,
               Workers& workers);

}  // namespace boxwright::cpu
