// What the kernels share that take [count, 5] RoIs (image, x1, y1, x2, y2).
#pragma once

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

/// A RoI that names no image of the batch is an input error of `op`.
inline void check_images(std::string_view op, const float* rois, int64_t count, int64_t batch) {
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
