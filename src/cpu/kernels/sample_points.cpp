#include "cpu/kernels/sample_points.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "cpu/kernels/grain.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/sample_points.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void blend(const std::array<const float*, 4>& pixels, const std::array<float, 4>& weights, float* output,
                      int64_t width) {
  int64_t c = 0;
  for (; c + kFloatLanes <= width; c += kFloatLanes) {
    Floats sum = hn::Mul(load(pixels[0] + c), splat(weights[0]));
    for (int i = 1; i < 4; ++i) sum = hn::MulAdd(load(pixels[i] + c), splat(weights[i]), sum);
    store(sum, output + c);
  }
  for (; c < width; ++c) {
    float sum = pixels[0][c] * weights[0];
    for (int i = 1; i < 4; ++i) sum = multiply_add(pixels[i][c], weights[i], sum);
    output[c] = sum;
  }
}

/// Samples one image at its `points`. `zeros` is as wide as a group, and stands for each pixel outside.
void sample_image(const float* image, Plane size, int64_t channels, const Points points, const float* zeros,
                  float* output) {
  const int64_t width = channels / points.groups;
  const auto height = static_cast<float>(size.h);
  const auto breadth = static_cast<float>(size.w);
  for (int64_t i = 0, first = 0; i < points.count * points.groups; ++i, output += width) {
    const float* group = image + first;
    first = first + width == channels ? 0 : first + width;
    const float y = points.rows[i];
    const float x = points.columns[i];
    const float gain = points.gains ? points.gains[i] : 1;
    if (!(y >= -1 && x >= -1 && y < height && x < breadth)) {
      std::fill_n(output, width, std::isnan(y) || std::isnan(x) ? y + x : 0 * gain);
      continue;
    }
    // Truncation is the floor once the sign is seen to, and needs no call on any instruction set.
    const int64_t top = y < 0 ? -1 : static_cast<int64_t>(y);
    const int64_t left = x < 0 ? -1 : static_cast<int64_t>(x);
    const float down = y - static_cast<float>(top);
    const float across = x - static_cast<float>(left);
    const auto pixel = [&](int64_t row, int64_t column) HWY_ATTR {
      const bool inside = row >= 0 && column >= 0 && row < size.h && column < size.w;
      return inside ? group + (row * size.w + column) * channels : zeros;
    };
    const float upper = (1 - down) * gain;
    const float lower = down * gain;
    blend({pixel(top, left), pixel(top, left + 1), pixel(top + 1, left), pixel(top + 1, left + 1)},
          {upper * (1 - across), upper * across, lower * (1 - across), lower * across}, output, width);
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void sample_points(const float* images, int64_t batch, Plane size, int64_t channels, const Points& points,
                   float* output, Workers& workers) {
  if (channels == 0) return;
  const std::vector<float> zeros(channels / points.groups);
  const auto kernel = BOXWRIGHT_DISPATCH(sample_image);
  const int64_t grain = grain_for(4 * channels + 16 * points.groups);
  workers.for_ranges(batch * points.count, grain, [&](int64_t begin, int64_t end, int) {
    while (begin < end) {
      const int64_t image = begin / points.count;
      const int64_t first = begin * points.groups;
      const Points own{points.rows + first, points.columns + first, points.gains ? points.gains + first : nullptr,
                       std::min(end, (image + 1) * points.count) - begin, points.groups};
      kernel(images + image * size.h * size.w * channels, size, channels, own, zeros.data(), output + begin * channels);
      begin += own.count;
    }
  });
}

}  // namespace boxwright::cpu
#endif
