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

TEST_P(SamplePointsKernel, SumsMatchReference) {
  for (int trial = 0; trial < 40; ++trial) {
    SampleSums p{.batch = random.pick({0, 1, 1, 2}),
                 .groups = random.integer(1, 3),
                 .width = random.pick({0, 1, 8, 32, 235}),
                 .queries = random.pick({0, 1, 7, 40}),
                 .points = random.pick({0, 1, 4, 8, 11}),
                 .size = {random.integer(1, 6), random.integer(1, 6)}};
    p.tokens = p.size.h * p.size.w + random.integer(0, 3);
    const int64_t sums = p.batch * p.groups * p.queries;
    const std::vector<float> images = random.reals(p.batch * p.tokens * p.groups * p.width);
    const std::vector<float> rows = random.reals(sums * p.points, -2, p.size.h + 1);
    const std::vector<float> columns = random.reals(sums * p.points, -2, p.size.w + 1);
    const std::vector<float> gains = random.reals(sums * p.points);
    const std::vector<float> addend = random.reals(sums * p.width);
    p.images = images.data();
    p.rows = rows.data();
    p.columns = columns.data();
    p.gains = gains.data();
    p.addend = random.coin() ? addend.data() : nullptr;

    std::vector<double> expected;
    const int64_t channels = p.groups * p.width;
    for (int64_t i = 0; i < sums * p.width; ++i) {
      const int64_t image = i / channels / p.queries;
      const int64_t first =
          ((image * p.groups + i % channels / p.width) * p.queries + i / channels % p.queries) * p.points;
      const auto pixel = [&](int64_t y, int64_t x) {
        return images[(image * p.tokens + y * p.size.w + x) * channels + i % channels];
      };
      double sum = p.addend ? addend[i] : 0;
      for (int64_t point = first; point < first + p.points; ++point) {
        sum += interpolate_among_zeros(rows[point], columns[point], p.size, pixel) * gains[point];
      }
      expected.push_back(sum);
    }
    const auto run = [&](float* out, Workers& team) { sum_samples(p, out, team); };
    ASSERT_TRUE(matches(output_of(std::ssize(expected), workers, run), expected, 1e-5)) << "trial " << trial;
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
