// What a transposed convolution needs to be the gradient of a plain one: any size, gates, and skipped zeros.
#include "cpu/dense/conv_case.h"
#include "cpu/dense/nonzero_pixels.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

using cpu::ConvParams;

BOXWRIGHT_KERNEL_SUITE(DataGradientTest);

ConvParams random_gradient_layer(Random& random) {
  if (random.coin()) {
    return {random.pick({16, 23}),
            random.pick({3, 16, 70}),
            {3, 1, random.integer(0, 3)},
            {3, 1, random.integer(0, 3)},
            1,
            true};
  }
  const int64_t groups = random.pick({1, 1, 2, 19});
  return {groups * (groups > 2 ? 1 : random.pick({3, 17})),
          groups * (groups > 2 ? 1 : random.pick({5, 64})),
          random_axis(random, false),
          random_axis(random, false),
          groups,
          true};
}

void add_random_images(ConvCase& layer, int64_t percent, Random& random) {
  const bool gated = random.coin();
  for (int64_t i = random.integer(1, 2); i > 0; --i) {
    const int64_t n = random.pick({0, 1, 1, 2});
    const int64_t h = random.integer(0, 8);
    const int64_t w = random.integer(0, 9);
    const cpu::Plane size{layer.params.output_height(h) + random.integer(0, 2),
                          std::max<int64_t>(layer.params.output_width(w) + random.integer(-2, 2), 0)};
    layer.add_images(n, h, w, sparse_pixels(n * h * w, layer.params.in_channels, percent, random), size);
    if (gated) layer.add_gate();
  }
}

::testing::AssertionResult is_right(const std::vector<float>& result, const std::vector<ExactSum>& expected,
                                    const ConvCase& layer, cpu::ConvAlgorithm algorithm) {
  const double window = algorithm.form ? 9.0 * static_cast<double>(layer.params.in_channels) / 4 : 0;
  return matches(result, expected, algorithm.form ? 1e-5 : kSumTolerance, window)
         << " with " << algorithm.name << " on " << layer.description();
}

TEST_P(DataGradientTest, EveryAlgorithmMatchesTheReference) {
  for (int i = 0; i < 80; ++i) {
    ConvCase layer(random_gradient_layer(random), random, workers);
    add_random_images(layer, 100, random);
    const std::vector<ExactSum> expected = layer.expected();
    for (const cpu::ConvAlgorithm algorithm : cpu::all_algorithms(*layer.packed)) {
      cpu::conv(*layer.packed, algorithm, layer.images, layer.epilogue, workers);
      EXPECT_TRUE(is_right(layer.take_outputs(), expected, layer, algorithm));
    }
  }
}

TEST_P(DataGradientTest, OutputsThatOnlyZerosReachAreExact) {
  Workers one(1);
  int skipping = 0;
  for (int i = 0; i < 80; ++i) {
    ConvCase layer(random_gradient_layer(random), random, workers);
    layer.epilogue = {};
    add_random_images(layer, random.pick({0, 4, 30}), random);
    const cpu::PixelMasks reached = cpu::find_reached_outputs(layer.params, layer.images, workers);
    if (reached.empty()) continue;
    ++skipping;
    std::vector<uint8_t> marks;
    for (size_t j = 0; j < reached.size(); ++j) {
      layer.images[j].wanted = reached[j].data();
      marks.insert(marks.end(), reached[j].begin(), reached[j].end());
    }
    const std::vector<ExactSum> expected = layer.expected();
    for (const cpu::ConvAlgorithm algorithm : cpu::all_algorithms(*layer.packed)) {
      const auto run = [&](Workers& team) {
        cpu::conv(*layer.packed, algorithm, layer.images, layer.epilogue, team);
        cpu::finish_unwanted(*layer.packed, layer.images, layer.epilogue, team);
        return layer.take_outputs();
      };
      const std::vector<float> result = run(workers);
      EXPECT_TRUE(is_right(result, expected, layer, algorithm));
      EXPECT_TRUE(same_bits(run(one), result));
      for (size_t j = 0; j < result.size(); ++j) {
        if (marks[j / layer.params.out_channels]) continue;
        ASSERT_EQ(result[j], expected[j].value);
      }
    }
  }
  EXPECT_GT(skipping, 40);
}

TEST_P(DataGradientTest, OnePixelReachesItsWindowAlone) {
  const ConvParams params{20, 4, {3, 2, 1}, {3, 2, 1}, 1, true};
  std::vector<float> input(int64_t{10} * 10 * 20, -0.0F);
  input[(4 * 10 + 4) * 20 + 19] = kNan;
  const cpu::ConvImage image{.input = input.data(), .n = 1, .h = 10, .w = 10};
  EXPECT_EQ(std::ranges::count(cpu::find_reached_outputs(params, {&image, 1}, workers).at(0), 1), 9);
  std::ranges::fill(input, 1);
  EXPECT_TRUE(cpu::find_reached_outputs(params, {&image, 1}, workers).empty());
}

TEST_P(DataGradientTest, StrideOneHasTheAlgorithmsOfAPlainLayer) {
  const auto algorithm = [&](const ConvParams& params) {
    const cpu::ConvImage image{.n = 1, .h = 60, .w = 60};
    return cpu::cheapest_algorithm(*ConvCase(params, random, workers).packed, {&image, 1}).name;
  };
  EXPECT_EQ(algorithm({64, 64, {3, 1, 1}, {3, 1, 1}, 1, true}), "winograd_4x4");
  EXPECT_EQ(algorithm({64, 64, {}, {}, 1, true}), "pointwise");
  EXPECT_EQ(algorithm({64, 64, {3, 2, 1}, {3, 2, 1}, 1, true}), "transposed");
}

}  // namespace
}  // namespace boxwright::testing
