#include "cpu/kernels/resized_peaks.h"

#include <utility>

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(ResizedPeaksKernel);

double cubic(double distance) {
  const double x = std::abs(distance);
  return x <= 1 ? 1.25 * x * x * x - 2.25 * x * x + 1 : -0.75 * (x - 1) * (x - 2) * (x - 2);
}

std::vector<double> resized(const float* map, Plane in, Plane out) {
  std::vector<double> pixels(out.h * out.w);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const Plane at{i / out.w, i % out.w};
    const double y = (at.h + 0.5) * in.h / out.h - 0.5;
    const double x = (at.w + 0.5) * in.w / out.w - 0.5;
    for (const int down : {-1, 0, 1, 2}) {
      for (const int across : {-1, 0, 1, 2}) {
        const int64_t row = static_cast<int64_t>(std::floor(y)) + down;
        const int64_t column = static_cast<int64_t>(std::floor(x)) + across;
        pixels[i] += cubic(y - row) * cubic(x - column) *
                     map[std::clamp<int64_t>(row, 0, in.h - 1) * in.w + std::clamp<int64_t>(column, 0, in.w - 1)];
      }
    }
  }
  return pixels;
}

TEST_P(ResizedPeaksKernel, FindsTheMaximumOfTheResizedMap) {
  for (int trial = 0; trial < 30; ++trial) {
    Heatmaps maps{nullptr, random.integer(0, 3), random.integer(0, 3), {random.integer(1, 14), random.integer(1, 14)}};
    const int64_t count = maps.boxes * maps.channels;
    const int64_t area = maps.size.h * maps.size.w;
    const std::vector<float> data = random.reals(count * area);
    maps.data = data.data();
    std::vector<float> sizes(2 * maps.boxes);
    for (float& size : sizes) size = random.pick({1, 3, 16, 37, 70});

    std::vector<float> values(count);
    const auto positions = output_of<int64_t>(count, workers, [&](int64_t* out, Workers& team) {
      resized_peaks(maps, sizes.data(), values.data(), out, team);
    });
    for (int64_t map = 0; map < count; ++map) {
      const float* size = &sizes[2 * (map / maps.channels)];
      const Plane out{static_cast<int64_t>(size[0]), static_cast<int64_t>(size[1])};
      const std::vector<double> pixels = resized(&data[map * area], maps.size, out);
      ASSERT_NEAR(values[map], std::ranges::max(pixels), 1e-5);
      ASSERT_NEAR(pixels.at(positions[map]), values[map], 1e-5);
    }
  }
}

std::pair<float, int64_t> peak_of(const std::vector<float>& column, const std::vector<float>& size, Workers& workers) {
  std::pair<float, int64_t> peak;
  resized_peaks({column.data(), 1, 1, {std::ssize(column), 1}}, size.data(), &peak.first, &peak.second, workers);
  return peak;
}

TEST_P(ResizedPeaksKernel, TheFirstOfEqualValuesWinsAndNaNBeatsThem) {
  EXPECT_EQ(peak_of({0, 0, 0}, {9, 21}, workers), std::pair(0.f, int64_t{0}));
  EXPECT_EQ(peak_of({1, 4, 2, 4}, {4, 1}, workers), std::pair(4.f, int64_t{1}));
  const auto [value, position] = peak_of({9, 0, 0, 0, 0, kNaN}, {6, 2}, workers);
  EXPECT_TRUE(std::isnan(value));
  EXPECT_EQ(position, 6);  // The first row that has the last one among its taps.
}

TEST_P(ResizedPeaksKernel, RefusesWildSizes) {
  for (const float side : {0.f, -3.f, kNaN, kInfinity, 1e30f, 1e6f}) {
    EXPECT_TRUE(error_of([&] { peak_of({1}, {side, 1000}, workers); }).starts_with("keypoints: box 0 is")) << side;
    EXPECT_TRUE(error_of([&] { peak_of({1}, {1000, side}, workers); }).starts_with("keypoints: box 0 is")) << side;
  }
}

}  // namespace
}  // namespace boxwright::cpu::checks
