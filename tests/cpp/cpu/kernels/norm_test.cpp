#include "cpu/kernels/norm.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(NormKernel);

/// Normalises values[index(0)], ..., values[index(count - 1)] in place.
template <class Index>
void standardise(std::vector<double>& values, int64_t count, Index index) {
  double mean = 0;
  double variance = 0;
  for (int64_t i = 0; i < count; ++i) mean += values[index(i)] / count;
  for (int64_t i = 0; i < count; ++i) variance += std::pow(values[index(i)] - mean, 2) / count;
  for (int64_t i = 0; i < count; ++i) values[index(i)] = (values[index(i)] - mean) / std::sqrt(variance + 1e-5);
}

struct RandomAffine {
  RandomAffine(testing::Random& random, int64_t width) : weight(random.reals(width)), bias(random.reals(width)) {
    affine = {random.coin() ? weight.data() : nullptr, random.coin() ? bias.data() : nullptr};
  }

  void apply(std::vector<double>& values) const {
    for (size_t i = 0; i < values.size(); ++i) {
      if (affine.weight) values[i] *= weight[i % weight.size()];
      if (affine.bias) values[i] += bias[i % bias.size()];
    }
  }

  std::vector<float> weight;
  std::vector<float> bias;
  NormAffine affine;
};

std::vector<double> standardise_groups(const std::vector<float>& input, const GroupNorm& norm) {
  std::vector<double> values(input.begin(), input.end());
  const int64_t size = norm.channels / norm.groups;
  for (int64_t n = 0; n < norm.batch; ++n) {
    for (int64_t group = 0; group < norm.groups; ++group) {
      standardise(values, norm.pixels * size,
                  [&](int64_t i) { return (n * norm.pixels + i / size) * norm.channels + group * size + i % size; });
    }
  }
  return values;
}

TEST_P(NormKernel, GroupNormMatchesReference) {
  for (int trial = 0; trial < 60; ++trial) {
    GroupNorm norm{.batch = random.integer(0, 3), .pixels = random.pick({0, 1, 7, 64, 65, 900})};
    norm.groups = random.pick({1, 3, 8});
    norm.channels = norm.groups * random.pick({0, 1, 5, 8});
    if (random.coin()) norm.low = 0;
    if (random.coin()) norm.high = 0.5;
    std::vector<float> input = random.reals(norm.batch * norm.pixels * norm.channels);
    if (trial % 5 == 0 && !input.empty()) input.back() = kNaN;
    const RandomAffine terms(random, norm.channels);
    std::vector<double> expected = standardise_groups(input, norm);
    terms.apply(expected);
    for (double& value : expected) value = std::clamp<double>(value, norm.low, norm.high);
    const auto in_place = [&](float* data, Workers& team) {
      std::copy(input.begin(), input.end(), data);
      group_norm(data, data, norm, terms.affine, team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(input), workers, in_place), expected, 1e-5));
  }
}

TEST_P(NormKernel, LayerNormMatchesReference) {
  for (const int64_t width : {0, 1, 5, 16, 91, 1500}) {
    for (const int64_t rows : {0, 1, 50}) {
      const std::vector<float> input = random.reals(rows * width);
      const RandomAffine terms(random, width);
      std::vector<double> expected = standardise_groups(input, {rows, 1, width});
      terms.apply(expected);
      const auto run = [&](float* out, Workers& team) {
        layer_norm(input.data(), out, rows, width, 1e-5, terms.affine, team);
      };
      ASSERT_TRUE(matches(output_of(rows * width, workers, run), expected, 1e-5));
    }
  }
}

TEST_P(NormKernel, ALargeMeanCostsOnlyItsOwnRounding) {
  const GroupNorm norm{1, 5000, 8};
  const std::vector<float> input = random.reals(40000, 999, 1001);
  const std::vector<double> expected = standardise_groups(input, norm);
  std::vector<float> output(input.size());
  group_norm(input.data(), output.data(), norm, {}, workers);
  EXPECT_TRUE(matches(output, expected, 1e-4));
  layer_norm(input.data(), output.data(), 1, 40000, 1e-5, {}, workers);
  EXPECT_TRUE(matches(output, expected, 1e-4));
}

TEST_P(NormKernel, RefusesUnevenGroups) {
  EXPECT_EQ(error_of([&] {
              group_norm(nullptr, nullptr, {1, 1, 10, 4}, {}, workers);
            }),
            "group_norm: 10 channels do not divide into 4 groups");
}

}  // namespace
}  // namespace boxwright::cpu::checks
