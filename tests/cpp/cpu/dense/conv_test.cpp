#include "cpu/dense/conv.h"

#include "cpu/dense/conv_case.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

using cpu::ConvParams;

BOXWRIGHT_KERNEL_SUITE(ConvTest);

/// Checks a layer of random geometry on random images, some of them with values that are not finite.
void check_random_geometry(ConvParams params, Random& random, Workers& workers) {
  params.y = random_axis(random, params.transposed);
  params.x = random_axis(random, params.transposed);
  ConvCase layer(params, random, workers);
  for (int64_t i = random.integer(0, 3); i > 0; --i) {
    layer.add_images(random.pick({0, 1, 1, 2}), random.integer(0, 7), random.integer(0, 9), random.pick({0, 0, 0, 2}));
  }
  if (cpu::cheapest_algorithm(*layer.packed, layer.images).name.starts_with("winograd"))
    return;  // It has its own tests.
  EXPECT_TRUE(matches(layer.run(workers), layer.expected(layer.rounds_factors()), kSumTolerance))
      << layer.description();
}

TEST_P(ConvTest, PlainLayersMatchTheReference) {
  for (int i = 0; i < 150; ++i) {
    check_random_geometry({random.pick({0, 1, 3, 8, 17, 35}), random.pick({0, 1, 5, 16, 27, 48, 83})}, random, workers);
  }
}

TEST_P(ConvTest, GroupedLayersMatchTheReference) {
  for (int i = 0; i < 80; ++i) {
    const int64_t groups = random.integer(2, 4);
    check_random_geometry({.in_channels = groups * random.pick({1, 4, 9}),
                           .out_channels = groups * random.pick({2, 8, 21}),
                           .groups = groups,
                           .transposed = random.coin()},
                          random, workers);
  }
}

TEST_P(ConvTest, DepthwiseLayersMatchTheReference) {
  for (int i = 0; i < 120; ++i) {
    const int64_t channels = random.pick({1, 3, 8, 16, 24, 37, 72});
    check_random_geometry(
        {.in_channels = channels, .out_channels = channels, .groups = channels, .transposed = i % 4 == 0}, random,
        workers);
  }
}

TEST_P(ConvTest, SlidingDepthwiseLayersMatchTheReference) {
  for (int i = 0; i < 40; ++i) {
    const int64_t channels = random.pick({8, 16, 20, 37, 72});
    const cpu::ConvAxis axis{random.pick({3, 5, 7}), random.integer(1, 2), random.pick({0, 1, 3, 8})};
    ConvCase layer({channels, channels, random.coin() ? axis : random_axis(random, false), axis, channels}, random,
                   workers);
    layer.add_images(random.integer(1, 2), random.integer(1, 8), random.integer(6, 30), random.pick({0, 0, 2}));
    EXPECT_TRUE(matches(layer.run(workers), layer.expected(), kSumTolerance)) << layer.description();
  }
}

TEST_P(ConvTest, TransposedLayersMatchTheReference) {
  for (int i = 0; i < 80; ++i) {
    check_random_geometry(
        {.in_channels = random.pick({1, 3, 17}), .out_channels = random.pick({1, 16, 27}), .transposed = true}, random,
        workers);
  }
}

TEST_P(ConvTest, Bfloat16LayersMatchTheReference) {
  for (int i = 0; i < 120; ++i) {
    const int64_t groups = random.pick({1, 1, 3});
    check_random_geometry({.in_channels = groups * random.pick({1, 14, 16, 17, 18, 32, 50, 70}),
                           .out_channels = groups * random.pick({1, 16, 27, 83}),
                           .groups = groups,
                           .transposed = i % 4 == 0,
                           .bfloat16 = true},
                          random, workers);
  }
}

TEST_P(ConvTest, EveryAlgorithmOfABfloat16LayerIsRightOnAnyThreadCount) {
  Workers one(1);
  Workers many(9);
  for (ConvParams params : {ConvParams{1100, 150, {1, 2}, {1, 2}}, ConvParams{130, 70, {3, 1, 1}, {3, 1, 1}},
                            ConvParams{40, 200, {3, 2, 1}, {3, 2, 1}}, ConvParams{96, 140, {3}, {3}, 2}}) {
    params.bfloat16 = true;
    ConvCase layer(params, random, workers);
    layer.add_images(1, 11, 15);
    for (const cpu::ConvAlgorithm algorithm : cpu::all_algorithms(*layer.packed)) {
      SCOPED_TRACE(join_text(algorithm.name, " on ", layer.description()));
      cpu::conv(*layer.packed, algorithm, layer.images, layer.epilogue, one);
      const std::vector<float> result = layer.take_outputs();
      const double whole_window = algorithm.form ? 9.0 * static_cast<double>(params.in_channels) / 4 : 0;
      EXPECT_TRUE(
          matches(result, layer.expected(algorithm.bfloat16), algorithm.form ? 1e-5 : kSumTolerance, whole_window));
      cpu::conv(*layer.packed, algorithm, layer.images, layer.epilogue, many);
      EXPECT_TRUE(same_bits(layer.take_outputs(), result));
    }
  }
}

TEST_P(ConvTest, OnlyBfloat16LayersRoundTheirFactors) {
#if defined(__x86_64__)
  const bool has_kernels =
      GetParam() == cpu::Isa::avx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  const bool has_kernels = false;
#endif
  EXPECT_EQ(ConvCase({.in_channels = 64, .out_channels = 64, .bfloat16 = true}, random, workers).rounds_factors(),
            has_kernels);
  EXPECT_FALSE(ConvCase({.in_channels = 64, .out_channels = 64}, random, workers).rounds_factors());
}

TEST_P(ConvTest, LayersOfManyTasksMatchTheReferenceOnAnyThreadCount) {
  struct Row {
    ConvParams params;
    int64_t h;
    int64_t w;
    std::string_view algorithm;
  };
  const Row rows[] = {
      {{3, 64, {7, 2, 3}, {7, 1, 3}}, 37, 45, "direct"},
      {{600, 150, {1, 2}, {1, 2}}, 19, 21, "pointwise"},
      {{130, 70, {3, 1, 2, 2}, {3, 1, 2, 2}}, 9, 11, "direct"},
      {{530, 20, {2}, {2}}, 9, 11, "direct"},
      {{256, 256, {3, 1, 1}, {3, 1, 1}, 4}, 5, 9, "direct"},
      {{200, 200, {5, 1, 2}, {5, 1, 2}, 200}, 17, 23, "depthwise"},
      {{72, 72, {2, 2}, {2, 2}, 1, true}, 14, 14, "transposed"},
  };
  Workers one(1);
  Workers many(9);
  for (const Row& row : rows) {
    ConvCase layer(row.params, random, workers);
    layer.add_images(1, row.h, row.w);
    layer.add_images(2, 3, 2);
    SCOPED_TRACE(layer.description());
    EXPECT_EQ(cpu::cheapest_algorithm(*layer.packed, layer.images).name, row.algorithm);
    const std::vector<float> result = layer.run(one);
    EXPECT_TRUE(matches(result, layer.expected(), kSumTolerance));
    EXPECT_TRUE(same_bits(layer.run(workers), result));
    EXPECT_TRUE(same_bits(layer.run(many), result));
  }
}

TEST_P(ConvTest, PackedWeightsAreNoLargerThanTheOriginals) {
  const ConvParams params{64, 64, {3, 1, 1}, {3, 1, 1}};
  const std::vector<float> weight(int64_t{64} * 64 * 9);
  const int64_t original = std::ssize(weight) * int64_t{sizeof(float)};
  const int64_t bytes = cpu::packed_bytes(*cpu::pack_conv(params, weight.data(), workers));
  EXPECT_GE(bytes, original);
  EXPECT_LE(bytes, original + 1024);

  std::vector<float> room(weight.size());
  EXPECT_EQ(cpu::packed_bytes(*cpu::pack_conv(params, weight.data(), workers, room)), bytes - original);
}

TEST_P(ConvTest, GroupsMustDivideTheChannels) {
  EXPECT_THROW(cpu::pack_conv({.in_channels = 4, .out_channels = 5, .groups = 2}, nullptr, workers), Error);
}

TEST(ConvParamsTest, OutputSizesArePyTorchs) {
  const ConvParams plain{1, 1, {7, 2, 3}, {3, 3, 0, 2}};
  EXPECT_EQ(plain.output_height(800), 400);
  EXPECT_EQ(plain.output_height(801), 401);
  EXPECT_EQ(plain.output_width(10), 2);
  EXPECT_EQ(plain.output_width(5), 1);
  EXPECT_EQ(plain.output_width(4), 0);
  const ConvParams transposed{1, 1, {2, 2}, {3, 2, 1, 2, 1}, 1, true};
  EXPECT_EQ(transposed.output_height(14), 28);
  EXPECT_EQ(transposed.output_width(5), 12);
}

}  // namespace
}  // namespace boxwright::testing
