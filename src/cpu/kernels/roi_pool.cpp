#include "cpu/kernels/roi_pool.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "ir/error.h"

namespace boxwright::cpu {
namespace {

/// Calls visit(image, pixels, bin), with the bins numbered across all RoIs. `extra` lengthens each RoI, and `margin`
/// leaves out the image's last rows and columns.
template <class Visit>
void for_each_bin(const RoiPool& pool, const float* rois, int64_t count, int64_t extra, int64_t margin,
                  Workers& workers, const Visit& visit) {
  const Plane size = pool.map.size;
  const auto scale = static_cast<float>(pool.map.spatial_scale);
  workers.for_each(count * pool.pooled.h, [&](int64_t task, int) {
    const float* roi = rois + 5 * (task / pool.pooled.h);
    const float* image = pool.map.data + static_cast<int64_t>(roi[0]) * size.h * size.w * pool.channels;
    const Lines rows =
        lines_under(roi[2] * scale, roi[4] * scale, task % pool.pooled.h, pool.pooled.h, extra, size.h - margin);
    std::vector<int64_t> pixels;
    for (int64_t bin = 0; bin < pool.pooled.w; ++bin) {
      const Lines columns = lines_under(roi[1] * scale, roi[3] * scale, bin, pool.pooled.w, extra, size.w - margin);
      pixels.clear();
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        for (int64_t x = columns.begin; x < columns.end; ++x) pixels.push_back(y * size.w + x);
      }
      visit(image, pixels, task * pool.pooled.w + bin);
    }
  });
}

void keep_greater(const float* __restrict values, int32_t pixel, float* __restrict maxima, int32_t* __restrict pixels,
                  int64_t channels) {
  for (int64_t c = 0; c < channels; ++c) {
    // As a mask of bits, the choice is vectorised.
    const int32_t greater = -static_cast<int32_t>(values[c] > maxima[c]);
    pixels[c] = (pixel & greater) | (pixels[c] & ~greater);
    maxima[c] = std::max(maxima[c], values[c]);
  }
}

}  // namespace

void roi_max_pool(const RoiPool& pool, const float* rois, int64_t count, float* maxima, int32_t* pixels,
                  Workers& workers) {
  check_images("roi_pool", rois, count, pool.batch);
  if (pool.map.size.h * pool.map.size.w > std::numeric_limits<int32_t>::max()) {
    bad_input("roi_pool: pixels are numbered in int32, but the map is ", pool.map.size.h, " by ", pool.map.size.w);
  }
  const int64_t channels = pool.channels;
  for_each_bin(pool, rois, count, 1, 0, workers, [&](const float* image, const auto& under, int64_t bin) {
    std::fill_n(maxima + bin * channels, channels, under.empty() ? 0 : std::numeric_limits<float>::lowest());
    std::fill_n(pixels + bin * channels, channels, -1);
    for (const int64_t pixel : under) {
      keep_greater(image + pixel * channels, static_cast<int32_t>(pixel), maxima + bin * channels,
                   pixels + bin * channels, channels);
    }
  });
}

void position_sensitive_pool(const RoiPool& pool, const float* rois, int64_t count, float* means, Workers& workers) {
  check_images("ps_roi_pool", rois, count, pool.batch);
  const int64_t bins = pool.pooled.h * pool.pooled.w;
  for_each_bin(pool, rois, count, 0, 1, workers, [&](const float* image, const auto& under, int64_t bin) {
    const int64_t width = pool.channels / bins;
    float* mean = means + bin * width;
    std::fill_n(mean, width, 0.f);
    if (under.empty()) return;
    for (const int64_t pixel : under) {
      const float* values = image + pixel * pool.channels + bin % bins * width;
      for (int64_t c = 0; c < width; ++c) mean[c] += values[c];
    }
    for (int64_t c = 0; c < width; ++c) mean[c] /= static_cast<float>(under.size());
  });
}

}  // namespace boxwright::cpu
