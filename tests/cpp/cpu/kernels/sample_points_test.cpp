#include "cpu/kernels/sample_points.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(SamplePointsKernel);

TEST_P(SamplePointsKernel, MatchesReference) {
  for (int trial = 0; trial < 40; ++trial) {
    RandomImages images(random, 9);
    const ImageMapping& sizes = images.sizes;
    images.sizes.out = {1, random.pick({0, 1, 300})};
    const int64_t groups = sizes.channels % 3 == 0 && random.coin() ? 3 : 1;
    const int64_t count = sizes.batch * sizes.out.w * groups;
    std::vector<float> rows = random.reals(count, -2, sizes.in.h + 1);
    const std::vector<float> columns = random.reals(count, -2, sizes.in.w + 1);
    for (int64_t i = 0; i < count; i += 3) rows[i] = std::round(rows[i]);
    const std::vector<float> gains = random.reals(count);
    const Points points{rows.data(), columns.data(), random.coin() ? gains.data() : nullptr, sizes.out.w, groups};

    const auto run = [&](float* out, Workers& team) {
      sample_points(images.values.data(), sizes.batch, sizes.in, sizes.channels, points, out, team);
    };
    ASSERT_TRUE(images.check(workers, 1e-5, run, [&](int64_t n, int64_t, int64_t point, int64_t c) {
      const int64_t i = (n * points.count + point) * groups + c / (sizes.channels / groups);
      const auto pixel = [&](int64_t y, int64_t x) { return images.at(n, y, x, c); };
      return interpolate_among_zeros(rows[i], columns[i], sizes.in, pixel) * (points.gains ? gains[i] : 1);
    }));
  }
}

TEST_P(SamplePointsKernel, WildPointsAreDefined) {
  const float pixel = 7;
  const std::vector<float> rows{0, 1e30f, -kInfinity, 0, kNaN, 0};
  const std::vector<float> columns{0, 0, 0, kInfinity, 0, kNaN};
  std::vector<float> output(rows.size());
  sample_points(&pixel, 1, {1, 1}, 1, {rows.data(), columns.data(), nullptr, 6, 1}, output.data(), workers);
  EXPECT_TRUE(matches(output, {7, 0, 0, 0, kNaN, kNaN}));
}

}  // namespace
}  // namespace boxwright::cpu::checks
