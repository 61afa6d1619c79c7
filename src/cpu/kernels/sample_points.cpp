#include "cpu/kernels/sample_points.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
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

constexpr int64_t kCorners = 4;
constexpr int64_t kPointsTogether = 8;

/// A pixel's channels, and their weight in a sample.
struct SampleTap {
  const float* pixel;
  float weight;
};

/// One group of an image's channels.
struct SampledImage {
  /// Writes the four taps of a point.
  HWY_INLINE void find_taps(float y, float x, float gain, SampleTap* taps) const {
    if (!(y >= -1 && x >= -1 && y < static_cast<float>(size.h) && x < static_cast<float>(size.w))) {
      std::fill_n(taps, kCorners, SampleTap{zeros, std::isnan(y) || std::isnan(x) ? y + x : gain});
      return;
    }
    // Truncation is the floor once the sign is seen to, and needs no call on any instruction set.
    const int64_t top = y < 0 ? -1 : static_cast<int64_t>(y);
    const int64_t left = x < 0 ? -1 : static_cast<int64_t>(x);
    const float down = y - static_cast<float>(top);
    const float across = x - static_cast<float>(left);
    const auto pixel = [&](int64_t row, int64_t column) HWY_ATTR {
      const bool inside = row >= 0 && column >= 0 && row < size.h && column < size.w;
      return inside ? first + (row * size.w + column) * pitch : zeros;
    };
    const float upper = (1 - down) * gain;
    const float lower = down * gain;
    taps[0] = {pixel(top, left), upper * (1 - across)};
    taps[1] = {pixel(top, left + 1), upper * across};
    taps[2] = {pixel(top + 1, left), lower * (1 - across)};
    taps[3] = {pixel(top + 1, left + 1), lower * across};
  }

  const float* first;
  Plane size;
  int64_t pitch;
  const float* zeros;  // As wide as the group. It stands for each pixel outside.
};

/// Blends channels from `c` on, `kVectors` vectors at a time, and gives the first that is left.
template <int64_t kVectors>
HWY_INLINE int64_t blend_vectors(std::span<const SampleTap> taps, const float* addend, float* output, int64_t c,
                                 int64_t width) {
  for (; c + kVectors * kFloatLanes <= width; c += kVectors * kFloatLanes) {
    Floats sums[kVectors];
    for (int64_t v = 0; v < kVectors; ++v) sums[v] = load(addend + c + v * kFloatLanes);
    for (const auto& [pixel, weight] : taps) {
      for (int64_t v = 0; v < kVectors; ++v) {
        sums[v] = hn::MulAdd(load(pixel + c + v * kFloatLanes), splat(weight), sums[v]);
      }
    }
    for (int64_t v = 0; v < kVectors; ++v) store(sums[v], output + c + v * kFloatLanes);
  }
  return c;
}

HWY_INLINE void blend(std::span<const SampleTap> taps, const float* addend, float* output, int64_t width) {
  int64_t c = blend_vectors<8>(taps, addend, output, 0, width);
  c = blend_vectors<4>(taps, addend, output, c, width);
  for (c = blend_vectors<1>(taps, addend, output, c, width); c < width; ++c) {
    float sum = addend[c];
    for (const auto& [pixel, weight] : taps) sum = multiply_add(pixel[c], weight, sum);
    output[c] = sum;
  }
}

/// Samples one image at its `points`.
void sample_image(const float* image, Plane size, int64_t channels, const Points points, const float* zeros,
                  float* output) {
  const int64_t width = channels / points.groups;
  for (int64_t i = 0, first = 0; i < points.count * points.groups; ++i, output += width) {
    std::array<SampleTap, kCorners> taps;
    const SampledImage group{image + first, size, channels, zeros};
    group.find_taps(points.rows[i], points.columns[i], points.gains ? points.gains[i] : 1, taps.data());
    blend(taps, zeros, output, width);
    first = first + width == channels ? 0 : first + width;
  }
}

/// Those from `begin` to `end`, counted over the images, their groups, and those groups' queries.
void sum_for_queries(const SampleSums p, int64_t begin, int64_t end, const float* zeros, float* output) {
  const int64_t pitch = p.groups * p.width;
  while (begin < end) {
    const int64_t image = begin / p.queries / p.groups;
    const int64_t channel = begin / p.queries % p.groups * p.width;
    const SampledImage group{p.images + image * p.tokens * pitch + channel, p.size, pitch, zeros};
    for (int64_t query = begin % p.queries; query < p.queries && begin < end; ++query, ++begin) {
      const int64_t place = (image * p.queries + query) * pitch + channel;
      const float* so_far = p.addend ? p.addend + place : zeros;
      for (int64_t done = 0; done == 0 || done < p.points; done += kPointsTogether, so_far = output + place) {
        std::array<SampleTap, kCorners * kPointsTogether> taps;
        const int64_t count = std::min(kPointsTogether, p.points - done);
        for (int64_t i = 0, point = begin * p.points + done; i < count; ++i, ++point) {
          group.find_taps(p.rows[point], p.columns[point], p.gains[point], &taps[kCorners * i]);
        }
        blend(std::span(taps).first(kCorners * count), so_far, output + place, p.width);
      }
    }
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

void sum_samples(const SampleSums& problem, float* output, Workers& workers) {
  if (problem.width == 0) return;
  const std::vector<float> zeros(problem.width);
  const auto kernel = BOXWRIGHT_DISPATCH(sum_for_queries);
  workers.for_ranges(problem.batch * problem.groups * problem.queries, grain_for(problem.points * (problem.width + 32)),
                     [&](int64_t begin, int64_t end, int) { kernel(problem, begin, end, zeros.data(), output); });
}

}  // namespace boxwright::cpu
#endif
