// RoIAlign and its gradient. RoIs are [count, 5] (image, x1, y1, x2, y2).
//
// A RoI gives zeros, and passes no gradient, if its level does not exist, its size is not finite, or an adaptive bin
// would span over 2^24 pixels. One that names no image of the batch is an input error.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

struct RoiAlign {
  struct Level {
    Plane size;
    double spatial_scale = 1;
  };

  std::span<const Level> levels;
  int64_t batch = 0;
  int64_t channels = 0;
  Plane pooled;
  int64_t sampling_ratio = 0;  // Samples along each side of a bin; if not positive, one for each pixel.
  bool aligned = false;
  // The channels are [pooled.h, pooled.w, c], and each bin pools its own c. As in torchvision, a bin that is too thin
  // for an adaptive sample then gives NaN.
  bool position_sensitive = false;
  // Nothing is sampled: a bin is the mean of the whole pixels under it, as in the gradient of torchvision's PSRoIPool.
  bool whole_pixels = false;

  const char* name() const { return position_sensitive ? "ps_roi_align" : "roi_align"; }
  int64_t bins() const { return pooled.h * pooled.w; }
  int64_t pooled_channels() const { return position_sensitive ? channels / std::max<int64_t>(bins(), 1) : channels; }
};

/// Pools from a [batch, size.h, size.w, channels] map for each level into [count, pooled.h, pooled.w, pooled_channels].
/// `roi_levels` picks the level of each RoI; if it is null, all use the first.
void roi_align(const RoiAlign& align, std::span<const float* const> maps, const float* rois, const int64_t* roi_levels,
               int64_t count, float* output, Workers& workers);

/// The adjoint of `roi_align`: writes all of each map's gradient, from the `gradient` of the output.
void roi_align_gradient(const RoiAlign& align, std::span<float* const> maps, const float* rois,
                        const int64_t* roi_levels, int64_t count, const float* gradient, Workers& workers);

}  // namespace boxwright::cpu
