#pragma once

#include "cuda/kernels/pools.h"
#include "cuda/kernels/rois.h"

namespace boxwright::generated {

struct Bin {
  Bin(const float* roi, double spatial_scale, Pixel at, Source map, Target output, int64_t extra, int64_t margin) {
    const auto scale = static_cast<float>(spatial_scale);
    ys = whole_lines(roi[2] * scale, roi[4] * scale, at.y, output.h, extra, map.h - margin);
    xs = whole_lines(roi[1] * scale, roi[3] * scale, at.x, output.w, extra, map.w - margin);
  }

  int64_t area() const { return ys.size() * xs.size(); }

  Range ys{};
  Range xs{};
};

inline void roi_max_pool(int64_t block, const float* rois, Source map, double scale, Target maxima,
                         Images<int32_t> pixels, Faults faults) {
  fill(block, maxima, [&](Pixel at) {
    const int64_t image = image_of(rois, at.n, map.n, faults);
    const Bin bin(rois + 5 * at.n, scale, at, map, maxima, 1, 0);
    float best = bin.area() == 0 ? 0 : -0x1.fffffep127f;
    int64_t winner = -1;
    for (int64_t y = bin.ys.begin; image >= 0 && y < bin.ys.end; ++y) {
      for (int64_t x = bin.xs.begin; x < bin.xs.end; ++x) {
        const float value = map.at(image, y, x, at.c);
        if (!(value > best)) continue;
        best = value;
        winner = y * map.w + x;
      }
    }
    pixels.at(at.n, at.y, at.x, at.c) = static_cast<int32_t>(winner);
    return best;
  });
}

inline void position_sensitive_pool(int64_t block, const float* rois, Source map, double scale, Target means,
                                    Faults faults) {
  fill(block, means, [&](Pixel at) {
    const Pixel source{image_of(rois, at.n, map.n, faults), 0, 0, (at.y * means.w + at.x) * means.c + at.c};
    const Bin bin(rois + 5 * at.n, scale, at, map, means, 0, 1);
    return source.n < 0 || bin.area() == 0 ? 0 : sum_of(map, source, bin.ys, bin.xs) / static_cast<float>(bin.area());
  });
}

}  // namespace boxwright::generated
