// What the kernels share that take [count, 5] RoIs (image, x1, y1, x2, y2).
#pragma once

#include "cuda/kernels/images.h"

namespace boxwright::generated {

/// The image that a RoI names; or -1, after noting the fault.
template <class T>
int64_t image_of(const T* rois, int64_t box, int64_t batch, Faults faults) {
  const T image = ::trunc(rois[5 * box]);
  if (image >= 0 && image < static_cast<T>(batch)) return static_cast<int64_t>(image);
  faults.note(Fault::image, box, batch);
  return -1;
}

/// The rows, or the columns, under bin `bin` of `bins`. The side is made `extra` pixels longer, and is cut at `limit`.
inline Range whole_lines(float low, float high, int64_t bin, int64_t bins, int64_t extra, int64_t limit) {
  if (!(::fabs(low) < 0x1p30f && ::fabs(high) < 0x1p30f) || limit <= 0) return {0, 0};
  const auto start = static_cast<int64_t>(::round(low));
  const int64_t length = larger<int64_t>(static_cast<int64_t>(::round(high)) - start + extra, 1);
  const float step = static_cast<float>(length) / static_cast<float>(bins);
  return {clamped<int64_t>(start + static_cast<int64_t>(::floor(static_cast<float>(bin) * step)), 0, limit),
          clamped<int64_t>(start + static_cast<int64_t>(::ceil(static_cast<float>(bin + 1) * step)), 0, limit)};
}

}  // namespace boxwright::generated
