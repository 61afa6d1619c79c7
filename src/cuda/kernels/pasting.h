// Masks and their outputs are images of one channel. A block writes one row.
#pragma once

#include "cuda/kernels/images.h"

namespace boxwright::generated {

inline void paste_masks(int64_t block, Source masks, const int64_t* boxes, Target output) {
  // Boxes made from NaN or infinite coordinates are cut to a size that cannot overflow.
  constexpr int64_t kFar = greatest_value<int64_t>() / 8;
  const int64_t y = take(block, output.h);
  const auto side = [&](int i) { return clamped(boxes[4 * block + i], -kFar, kFar); };
  const Range xs{side(0), side(2) + 1};
  const Range ys{side(1), side(3) + 1};
  for (int64_t x = thread(); x < output.w; x += kThreads) {
    float value = 0;
    if (y >= ys.begin && y < ys.end && x >= xs.begin && x < xs.end) {
      value = blended(centred_blend(y - ys.begin, resize_step(masks.h, ys.size(), 0), masks.h),
                      centred_blend(x - xs.begin, resize_step(masks.w, xs.size(), 0), masks.w),
                      [&](int64_t row, int64_t column) { return masks.at(block, row, column, 0); });
    }
    output.at(block, y, x, 0) = value;
  }
}

/// Where a pixel falls in a mask of `size`, by grid_sample's steps. NaN if the box has no finite length.
inline float place_in_mask(int64_t pixel, float low, float high, int64_t size) {
  const float length = ::isfinite(high - low) && high != low ? high - low : bits_as<float>(~0U);
  const float normalised = (static_cast<float>(pixel) + 0.5f - low) / length * 2 - 1;
  return clamped((normalised + 1) * (static_cast<float>(size) / 2) - 0.5f, -2.f, static_cast<float>(size));
}

/// A negative threshold gives levels from 0 to 255. On a GPU, detectron2 samples the whole image, and not just the box.
inline void paste_sampled(int64_t block, Source masks, const float* boxes, Images<uint8_t> output, double threshold) {
  const int64_t y = take(block, output.h);
  const float* box = boxes + 4 * block;
  const float row = place_in_mask(y, box[1], box[3], masks.h);
  for (int64_t x = thread(); x < output.w; x += kThreads) {
    const float column = place_in_mask(x, box[0], box[2], masks.w);
    uint8_t level = 0;
    if (!::isnan(row) && !::isnan(column)) {
      const float sample = sample_with_zeros(row, column, masks.h, masks.w, [&](int64_t down, int64_t across) {
        return masks.at(block, down, across, 0);
      });
      level = threshold >= 0 ? sample >= static_cast<float>(threshold) : truncate_to<int32_t>(sample * 255);
    }
    output.at(block, y, x, 0) = level;
  }
}

}  // namespace boxwright::generated
