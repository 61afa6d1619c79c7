#include "cpu/dense/winograd.h"

#include "cpu/dense/conv_case.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

using cpu::ConvParams;
using cpu::WinogradForm;

BOXWRIGHT_KERNEL_SUITE(WinogradTest);

// A tile's errors follow all of its pixels, so they are measured against the terms of a full window.
constexpr double kWinogradTolerance = 1e-5;
constexpr double kMeanTerm = 0.25;

ConvParams layer_for(const WinogradForm& form, int64_t inputs, int64_t outputs, int64_t padding_y = 1,
                     int64_t padding_x = 1) {
  if (form.folded) return {inputs % cpu::kMaxFoldedChannels + 1, outputs, {7, 2, 2 * padding_y}, {7, 2, padding_x}};
  return {inputs, outputs, {3, form.stride, padding_y}, {3, form.stride, padding_x}};
}

std::vector<float> run(ConvCase& layer, const WinogradForm& form, Workers& workers) {
  cpu::winograd_conv(*layer.packed, form, layer.images, layer.epilogue, workers);
  return layer.take_outputs();
}

::testing::AssertionResult is_right(const std::vector<float>& result, const ConvCase& layer, const WinogradForm& form) {
  const int64_t terms = layer.params.y.kernel * layer.params.x.kernel * layer.params.in_channels;
  return matches(result, layer.expected(), kWinogradTolerance, static_cast<double>(terms) * kMeanTerm)
         << " with " << form.name << " on " << layer.description();
}

TEST_P(WinogradTest, EveryFormMatchesTheReference) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    for (int i = 0; i < 25; ++i) {
      ConvCase layer(layer_for(form, random.pick({16, 18, 23, 40}), random.pick({1, 4, 16, 23, 70}),
                               random.integer(0, 3), random.integer(0, 3)),
                     random, workers);
      for (int64_t j = random.integer(0, 3); j > 0; --j) {
        layer.add_images(random.pick({0, 1, 1, 2}), random.integer(0, 9 * form.stride),
                         random.integer(0, 14 * form.stride));
      }
      EXPECT_TRUE(is_right(run(layer, form, workers), layer, form));
    }
  }
}

TEST_P(WinogradTest, ATileMayEndWhereTheInputEnds) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    const int64_t span = form.folded ? 2 * form.side : form.side;
    for (const int64_t inputs : {16, 18}) {
      ConvCase layer(layer_for(form, inputs, 5, 0, 0), random, workers);
      for (int64_t slack = 0; slack < 18; ++slack) layer.add_images(1, span, span + slack);
      EXPECT_TRUE(is_right(run(layer, form, workers), layer, form));
    }
  }
}

TEST_P(WinogradTest, NanAndInfinityReachOnlyTheOutputsThatReadThem) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    for (int i = 0; i < 16; ++i) {
      ConvCase layer(layer_for(form, 17, random.pick({3, 20}), random.integer(0, 2), random.integer(0, 2)), random,
                     workers);
      layer.add_images(2, random.integer(3, 13), random.integer(3, 13), random.pick({1, 3, 100}));
      layer.add_images(1, 3, 5, std::vector<float>(3 * 5 * layer.params.in_channels, kNan));
      EXPECT_TRUE(is_right(run(layer, form, workers), layer, form));
    }
  }
}

TEST_P(WinogradTest, ValuesThatOverflowOnlyInTheTransformsStayFinite) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    ConvCase layer(layer_for(form, 16, 16), random, workers);
    // No window holds both.
    std::vector<float> input = random.reals(12 * 12 * layer.params.in_channels);
    input[(1 * 12 + 5) * layer.params.in_channels] = 3e38F;
    input[(8 * 12 + 5) * layer.params.in_channels] = -3e38F;
    layer.epilogue = {};
    layer.add_images(1, 12, 12, input);
    const std::vector<float> result = run(layer, form, workers);
    EXPECT_TRUE(std::all_of(result.begin(), result.end(), [](float value) { return std::isfinite(value); }))
        << form.name;
  }
}

// One thread works by blocks here, and many threads by stages.
TEST_P(WinogradTest, ResultsDoNotDependOnTheThreadCount) {
  Workers one(1);
  Workers many(16);
  for (const WinogradForm& form : cpu::winograd_forms()) {
    ConvCase layer(layer_for(form, 18, 37), random, workers);
    const int64_t tile = form.outputs * form.stride;
    layer.add_images(1, 7 * tile - 1, 9 * tile + 1, 2);
    layer.add_images(5, tile + 1, tile);
    const std::vector<float> result = run(layer, form, one);
    EXPECT_TRUE(is_right(result, layer, form));
    EXPECT_TRUE(same_bits(run(layer, form, workers), result)) << form.name;
    EXPECT_TRUE(same_bits(run(layer, form, many), result)) << form.name;
  }
}

// The weights are too large for one pass, the depth for one run, and the tiles for one stage.
TEST_P(WinogradTest, WideLayersAreCutAlikeOnAnyThreadCount) {
  const auto forms = cpu::winograd_forms();
  const WinogradForm& form =
      *std::find_if(forms.begin(), forms.end(), [](const WinogradForm& other) { return other.outputs == 6; });
  ConvCase layer(layer_for(form, 270, 310), random, workers);
  layer.add_images(165, 1, 1, 3);
  layer.add_images(1, 3, 7);
  Workers many(16);
  const std::vector<float> result = run(layer, form, workers);
  EXPECT_TRUE(is_right(result, layer, form));
  EXPECT_TRUE(same_bits(run(layer, form, many), result));
}

TEST_P(WinogradTest, IsChosenWhereItSavesWork) {
  const auto algorithm = [&](const ConvParams& params, int64_t n, int64_t h, int64_t w) {
    const cpu::ConvImage image{.n = n, .h = h, .w = w};
    return cpu::cheapest_algorithm(*ConvCase(params, random, workers).packed, {&image, 1}).name;
  };
  const ConvParams tower{256, 256, {3, 1, 1}, {3, 1, 1}};
  EXPECT_EQ(algorithm(tower, 1, 200, 304), "winograd_6x6");
  EXPECT_EQ(algorithm({64, 64, {3, 1, 1}, {3, 1, 1}}, 1, 60, 60), "winograd_4x4");
  EXPECT_EQ(algorithm(tower, 100, 8, 8), "winograd_4x4");
  EXPECT_EQ(algorithm(tower, 100, 14, 14), "winograd_5x5");
  EXPECT_EQ(algorithm({3, 64, {7, 2, 3}, {7, 2, 3}}, 1, 800, 1216), "winograd_folded_4x4");
  EXPECT_EQ(algorithm(tower, 1, 1, 1), "direct");
  EXPECT_EQ(algorithm(tower, 0, 14, 14), "direct");
  EXPECT_EQ(algorithm({128, 128, {3, 2, 1}, {3, 2, 1}}, 1, 200, 304), "winograd_strided_4x4");
  EXPECT_EQ(algorithm({128, 128, {3, 2, 1}, {3, 1, 1}}, 1, 200, 304), "direct");
  EXPECT_EQ(algorithm({3, 64, {3, 1, 1}, {3, 1, 1}}, 1, 200, 304), "direct");
}

}  // namespace
}  // namespace boxwright::testing
