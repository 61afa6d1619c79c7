// What the kernels share that take [count, 5] RoIs (image, x1, y1, x2, y2).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "cpu/kernels/images.h"
#include "ir/error.h"

namespace boxwright::cpu {

struct FeatureLevel {
  const float* data = nullptr;  // [batch, size.h, size.w, channels]
  Plane size;
  double spatial_scale = 1;
};

struct Lines {
  int64_t begin = 0;
  int64_t end = 0;
};

/// The rows, or the columns, under bin `bin` of `bins`. The side from `low` to `high` is made `extra` pixels longer,
/// and is cut at `limit`.
inline Lines lines_under(float low, float high, int64_t bin, int64_t bins, int64_t extra, int64_t limit) {
  constexpr float kFarthest = 0x1p30f;
  if (!(std::abs(low) < kFarthest && std::abs(high) < kFarthest) || limit <= 0) return {};
  const int64_t start = std::llround(low);
  const int64_t length = std::max<int64_t>(std::llround(high) - start + extra, 1);
  const float bin_size = static_cast<float>(length) / static_cast<float>(bins);
  const auto inside = [&](float offset) { return std::clamp<int64_t>(start + static_cast<int64_t>(offset), 0, limit); };
  return {inside(std::floor(static_cast<float>(bin) * bin_size)),
          inside(std::ceil(static_cast<float>(bin + 1) * bin_size))};
}

/// A RoI that names no image of the batch is an input error of `op`.
template <class T>
void check_images(std::string_view op, const T* rois, int64_t count, int64_t batch) {
  for (int64_t box = 0; box < count; ++box) {
    const double image = std::trunc(rois[5 * box]);
    if (image >= 0 && image < static_cast<double>(batch)) continue;
    bad_input(op, ": box ", box, " names image ", image, ", but the batch has ",
              batch == 0   ? "no images"
              : batch == 1 ? "1 image (0)"
                           : join_text(batch, " images (0 to ", batch - 1, ")"));
  }
}

}  // namespace boxwright::cpu
