#include "cpu/kernels/roi_align.h"

#include <array>

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(RoiAlignKernel);

double reference_bin(const RoiAlign& align, const RoiAlign::Level& level, const float* map, const float* roi, Plane bin,
                     int64_t channel) {
  const auto coordinates = [&](float low, float high, int64_t index, int64_t bins) {
    const double start = low * level.spatial_scale - (align.aligned ? 0.5 : 0);
    const double extent = std::max<double>((high - low) * level.spatial_scale, align.aligned ? -kInfinity : 1);
    const double samples = align.sampling_ratio > 0 ? align.sampling_ratio : std::ceil(extent / bins);
    std::vector<double> points(static_cast<size_t>(std::max(samples, 0.0)));
    for (size_t i = 0; i < points.size(); ++i) points[i] = start + (index + (i + 0.5) / samples) * extent / bins;
    return points;
  };
  const auto pixel = [&](int64_t y, int64_t x) {
    return map[((static_cast<int64_t>(roi[0]) * level.size.h + y) * level.size.w + x) * align.channels + channel];
  };
  const std::vector<double> ys = coordinates(roi[2], roi[4], bin.h, align.pooled.h);
  const std::vector<double> xs = coordinates(roi[1], roi[3], bin.w, align.pooled.w);
  double mean = 0;
  for (const double y : ys) {
    for (const double x : xs) {
      if (y < -1 || y > level.size.h || x < -1 || x > level.size.w) continue;
      mean += interpolate(y, x, level.size, pixel) / (ys.size() * xs.size());
    }
  }
  return mean;
}

TEST_P(RoiAlignKernel, MatchesReferenceOnSeveralLevels) {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t channels = random.pick({0, 1, 3, 19, 107});
    const Plane size{random.integer(1, 12), random.integer(1, 12)};
    const std::vector<float> fine = random.reals(2 * size.h * size.w * channels);
    const std::vector<float> coarse = random.reals(2 * 3 * 4 * channels);
    const std::array<RoiAlign::Level, 2> levels{{{size, 0.5}, {{3, 4}, 0.125}}};
    const std::array maps{fine.data(), coarse.data()};
    const RoiAlign align{levels,       2, channels, {random.integer(1, 7), random.integer(1, 7)}, random.integer(-1, 3),
                         random.coin()};

    std::vector<float> rois;
    std::vector<int64_t> roi_levels(random.pick({0, 1, 30}));
    std::vector<double> expected;
    for (int64_t& level : roi_levels) {
      level = random.pick({-1, 0, 0, 0, 1, 1, 2});
      // Inverted, empty, tiny and overhanging boxes. The odd fractions keep samples off the image's very edge.
      const float x = random.integer(-8, 20) + 0x1p-10f;
      const float y = random.integer(-8, 20) + 0x1p-10f;
      const auto side = [&] { return random.pick({-9.f, 0.f, 0.5f, 7.f, 30.f}); };
      const std::array<float, 5> roi{random.pick({0.f, 1.f}), x, y, x + side(), y + side()};
      rois.insert(rois.end(), roi.begin(), roi.end());
      for (int64_t i = 0; i < align.pooled.h * align.pooled.w * channels; ++i) {
        const Plane bin{i / channels / align.pooled.w, i / channels % align.pooled.w};
        expected.push_back(level == 0 || level == 1
                               ? reference_bin(align, levels[level], maps[level], roi.data(), bin, i % channels)
                               : 0);
      }
    }
    const auto run = [&](float* out, Workers& team) {
      roi_align(align, maps, rois.data(), roi_levels.data(), std::ssize(roi_levels), out, team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(expected), workers, run), expected, 1e-5));
  }
}

TEST_P(RoiAlignKernel, PositionSensitiveBinsReadTheirOwnChannels) {
  constexpr int64_t kBins = 6;
  for (const int64_t width : {1, 19}) {
    const std::vector<float> map = random.reals(2 * 5 * 7 * kBins * width);
    const std::array<RoiAlign::Level, 1> levels{{{{5, 7}, 0.5}}};
    const RoiAlign align{levels, 2, kBins * width, {2, 3}, random.pick({-1, 2}), true, true};
    const std::array<float, 5> roi{1, 0.7f, -2.1f, 15.3f, 8.2f};
    std::vector<double> expected(align.channels);
    for (int64_t c = 0; c < align.channels; ++c) {
      expected[c] = reference_bin(align, levels[0], map.data(), roi.data(), {c / width / 3, c / width % 3}, c);
    }
    const auto run = [&](float* out, Workers& team) {
      roi_align(align, std::array{map.data()}, roi.data(), nullptr, 1, out, team);
    };
    EXPECT_TRUE(matches(output_of(align.channels, workers, run), expected, 1e-5));
  }
}

/// Pools one RoI into 1x2 bins, from a batch of two 4x4 images whose pixels hold their column.
std::vector<float> pool_ramp(std::array<float, 5> roi, int64_t ratio, bool aligned, Workers& workers) {
  std::vector<float> ramp(32);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = i % 4;
  const std::array<RoiAlign::Level, 1> levels{{{{4, 4}, 1}}};
  std::vector<float> output(2, kNaN);
  roi_align({levels, 2, 1, {1, 2}, ratio, aligned}, std::array<const float*, 1>{ramp.data()}, roi.data(), nullptr, 1,
            output.data(), workers);
  return output;
}

TEST_P(RoiAlignKernel, ARampGivesTheCentresOfTheBins) {
  for (const int64_t ratio : {-1, 0, 2}) {
    EXPECT_TRUE(matches(pool_ramp({0, 1, 1, 3, 3}, ratio, false, workers), {1.5, 2.5}));
    EXPECT_TRUE(matches(pool_ramp({0, 1, 1, 3, 3}, ratio, true, workers), {1, 2}));
    EXPECT_TRUE(matches(pool_ramp({0, 1, 1, 1.5, 1.5}, ratio, false, workers), {1.25, 1.75}));
    EXPECT_TRUE(matches(pool_ramp({0, 1, 1, 1.5, 1.5}, ratio, true, workers), {0.625, 0.875}));
    EXPECT_TRUE(matches(pool_ramp({0, 3, 1, 7, 3}, ratio, false, workers), {1.5, 0}));
  }
}

TEST_P(RoiAlignKernel, WildCoordinatesGiveZeros) {
  for (const float far : {kNaN, kInfinity, 1e30f, 1e7f}) {
    for (const int64_t ratio : {0, 2}) {
      EXPECT_TRUE(matches(pool_ramp({0, -far, -far, far, far}, ratio, true, workers), {0, 0}, 1e-9)) << far;
      EXPECT_TRUE(matches(pool_ramp({0, 0, 0, far, far}, ratio, false, workers), {0, 0}, 1e-9)) << far;
      EXPECT_TRUE(matches(pool_ramp({0, far, far, 0, 0}, ratio, true, workers), {0, 0})) << far;
    }
  }
}

TEST_P(RoiAlignKernel, RefusesAnImageOutsideTheBatch) {
  for (const float image : {2.f, -1.f, kNaN}) {
    EXPECT_EQ(error_of([&] {
                pool_ramp({image, 0, 0, 1, 1}, 2, false, workers);
              }),
              join_text("roi_align: box 0 names image ", image, ", but the batch has 2 images (0 to 1)"));
  }
}

}  // namespace
}  // namespace boxwright::cpu::checks
