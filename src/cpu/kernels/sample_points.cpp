#include "cpu/kernels/sample_points.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/kernels/grain.h"
#include "cpu/kernels/taps.h"

namespace boxwright::cpu {
namespace {

using Corners = std::array<Tap, 4>;

/// Lists those of the four pixels around a point that lie in the image, and returns how many do.
size_t find_corners(const float* image, Plane size, int64_t channels, float y, float x, float gain, Corners& corners) {
  if (y < -1 || x < -1 || y >= static_cast<float>(size.h) || x >= static_cast<float>(size.w)) return 0;
  // Truncation is the floor once the sign is seen to, and needs no call on any instruction set.
  const int64_t top = y < 0 ? -1 : static_cast<int64_t>(y);
  const int64_t left = x < 0 ? -1 : static_cast<int64_t>(x);
  const float down = y - static_cast<float>(top);
  const float across = x - static_cast<float>(left);
  size_t count = 0;
  for (int64_t row = std::max<int64_t>(top, 0); row < std::min(top + 2, size.h); ++row) {
    for (int64_t column = std::max<int64_t>(left, 0); column < std::min(left + 2, size.w); ++column) {
      const float weight = (row == top ? 1 - down : down) * (column == left ? 1 - across : across);
      corners[count++] = {image + (row * size.w + column) * channels, weight * gain};
    }
  }
  return count;
}

}  // namespace

void sample_points(const float* images, int64_t batch, Plane size, int64_t channels, const Points& points,
                   float* output, Workers& workers) {
  if (channels == 0) return;
  const int64_t width = channels / points.groups;
  const TapKernels kernels = tap_kernels();
  const int64_t grain = grain_for(4 * channels + 16 * points.groups);
  workers.for_ranges(batch * points.count, grain, [&](int64_t begin, int64_t end, int) {
    Corners corners;
    for (int64_t point = begin; point < end; ++point) {
      const float* image = images + point / points.count * size.h * size.w * channels;
      for (int64_t group = 0; group < points.groups; ++group) {
        const int64_t index = point * points.groups + group;
        const float y = points.rows[index];
        const float x = points.columns[index];
        const float gain = points.gains ? points.gains[index] : 1;
        const bool defined = !std::isnan(y) && !std::isnan(x);
        const size_t count = defined ? find_corners(image + group * width, size, channels, y, x, gain, corners) : 0;
        if (count > 0) {
          kernels.weighted_mean({corners.data(), count}, 1, output + index * width, width);
        } else {
          std::fill_n(output + index * width, width, defined ? 0 * gain : y + x);
        }
      }
    }
  });
}

}  // namespace boxwright::cpu
