#include "cpu/kernels/resize.h"

#include <numeric>

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(ResizeKernel);

/// Picks the output size, directly or through scale factors.
ScaleFactors random_scales(testing::Random& random, ImageMapping& sizes) {
  if (random.coin()) {
    sizes.out = {random.integer(0, 80), random.integer(1, 80)};
    return {};
  }
  const double h = random.real(2.5, 4);
  const double w = random.real(0.3, 0.9);
  sizes.out = {static_cast<int64_t>(sizes.in.h * h), static_cast<int64_t>(sizes.in.w * w)};
  return {h, w};
}

double step_of(int64_t in, int64_t out, std::optional<double> scale) {
  return scale ? 1 / *scale : static_cast<double>(in) / out;
}

TEST_P(ResizeKernel, NearestMatchesReference) {
  for (int trial = 0; trial < 60; ++trial) {
    RandomImages images(random, 15);
    const ScaleFactors scales = random_scales(random, images.sizes);
    ImageMapping& sizes = images.sizes;
    sizes.out.w = std::min(sizes.out.w, 128 - sizes.out.h);  // The rounding of larger outputs has its own test.
    const bool exact = random.coin();
    const auto source = [&](int64_t i, int64_t in, int64_t out, std::optional<double> scale) {
      const auto step = static_cast<float>(step_of(in, out, scale));
      if (!exact && out == 2 * in) return i / 2;
      return std::min(static_cast<int64_t>((exact ? i + 0.5f : i) * step), in - 1);
    };
    ASSERT_TRUE(images.check(
        workers, 0,
        [&](float* out, Workers& team) { resize_nearest(images.values.data(), out, sizes, exact, scales, team); },
        [&](int64_t n, int64_t y, int64_t x, int64_t c) {
          return images.at(n, source(y, sizes.in.h, sizes.out.h, scales.h),
                           source(x, sizes.in.w, sizes.out.w, scales.w), c);
        }));
  }
}

TEST_P(ResizeKernel, BilinearMatchesReference) {
  for (int trial = 0; trial < 50; ++trial) {
    RandomImages images(random, 20);
    const ScaleFactors scales = random_scales(random, images.sizes);
    const ImageMapping& sizes = images.sizes;
    const bool corners = random.coin();
    const auto source = [&](double i, int64_t in, int64_t out, std::optional<double> scale) {
      return corners ? i * (in - 1) / std::max<double>(out - 1, 1) : (i + 0.5) * step_of(in, out, scale) - 0.5;
    };
    ASSERT_TRUE(images.check(
        workers, 2e-5,  // Coordinates up to 20 are rounded to float.
        [&](float* out, Workers& team) { resize_bilinear(images.values.data(), out, sizes, corners, scales, team); },
        [&](int64_t n, int64_t y, int64_t x, int64_t c) {
          return interpolate(source(y, sizes.in.h, sizes.out.h, scales.h), source(x, sizes.in.w, sizes.out.w, scales.w),
                             sizes.in, [&](int64_t row, int64_t column) { return images.at(n, row, column, c); });
        }));
  }
}

// The expected values in the next two tests were printed by PyTorch.
TEST_P(ResizeKernel, NearestRoundsAsATenOnLargeOutputs) {
  const auto source = [&](int64_t in, int64_t out, bool exact, std::optional<double> scale, int64_t x) {
    std::vector<float> ramp(in);
    std::iota(ramp.begin(), ramp.end(), 0.f);
    return output_of(out, workers, [&](float* output, Workers& team) {
      resize_nearest(ramp.data(), output, {1, 1, {1, in}, {1, out}}, exact, {std::nullopt, scale}, team);
    })[x];
  };
  EXPECT_EQ(source(4, 214, true, std::nullopt, 53), 1);
  EXPECT_EQ(source(4, 242, true, std::nullopt, 60), 1);
  EXPECT_EQ(source(50, 100, false, 2.004, 10), 5);
  EXPECT_EQ(source(200, 400, false, 2.004, 10), 4);
}

TEST_P(ResizeKernel, BilinearRoundsAsATenOnAPhoto) {
  std::vector<float> stripes(640);
  for (size_t x = 1; x < stripes.size(); x += 2) stripes[x] = 1;
  const auto row = output_of(1199, workers, [&](float* output, Workers& team) {
    resize_bilinear(stripes.data(), output, {1, 1, {1, 640}, {1, 1199}}, false, {}, team);
  });
  EXPECT_EQ(row[959], 0.339904785f);
  EXPECT_EQ(row[1100], 0.922851562f);
}

TEST_P(ResizeKernel, RefusesAnEmptyImage) {
  EXPECT_EQ(error_of([&] {
              resize_bilinear(nullptr, nullptr, {1, 3, {0, 5}, {2, 2}}, false, {}, workers);
            }),
            "resize_bilinear: expected an image of at least 1x1 pixels, but got 0x5");
}

}  // namespace
}  // namespace boxwright::cpu::checks
