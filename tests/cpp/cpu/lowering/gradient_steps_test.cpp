// The layers of a backward graph, from text to results. Their weights are inputs, as trained ones are.
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/error.h"
#include "support/training.h"

namespace boxwright {
namespace {

using testing::Floats;
using testing::tensor_of;

Tensor line_of(const Floats& values) { return tensor_of({1, 1, std::ssize(values), 1}, values); }

std::vector<Floats> results_of(const Executable& executable, const std::vector<Tensor>& inputs, const Draw& draw = {}) {
  cpu::CpuDevice device(2);
  std::vector<Floats> results;
  for (const Tensor& result :
       executable.run(device, testing::constants_of(executable, device), inputs, {.draw = draw})) {
    results.push_back(testing::floats_of(result));
  }
  return results;
}

const std::string kTwoLines = R"(
  size s0
  size s1
  %a = input() {dtype="float32", index=0, shape=[1, 1, s0, 1]}
  %b = input() {dtype="float32", index=1, shape=[1, 1, s1, 1]}
)";

const std::string kFilter = R"(
  %w = input() {dtype="float32", index=2, shape=[1, 1, 1, 3]}
  %zero = scalar() {dtype="float32", value=0.0}
  %bias = reshape(%zero) {shape=[1]}
)";

TEST(GradientSteps, TransposedLayersShareAWeightThatChangesFromCallToCall) {
  const std::string settings =
      " {stride=[1, 1], padding=[0, 1], dilation=[1, 1], groups=1, output_padding=[0, 0], skips_zeros=1}\n";
  const Executable executable(parse_graph(kTwoLines + kFilter + "%x = conv_transpose(%a, %w, %bias, %a)" + settings +
                                          "%y = conv_transpose(%b, %w, %bias)" + settings + "return %x, %y"));
  EXPECT_EQ(executable.program().steps.size(), 1);
  EXPECT_EQ(
      results_of(executable, {line_of({0, 0, 1, 0, 0, 0}), line_of({2, 0, 0}), tensor_of({1, 1, 1, 3}, {1, 2, 3})}),
      (std::vector<Floats>{{0, 1, 3, 3, 0, 0}, {4, 6, 0}}));
  EXPECT_EQ(results_of(executable, {line_of({1, 1}), line_of({}), tensor_of({1, 1, 1, 3}, {4, 5, 6})}),
            (std::vector<Floats>{{10, 12}, {}}));
}

TEST(GradientSteps, AGateIsNoResidual) {
  const std::string settings =
      " {stride=[1, 1], padding=[0, 1], dilation=[1, 1], groups=1, output_padding=[0, 0], gated=1}\n";
  const Executable executable(parse_graph(kTwoLines + kFilter + "%x = conv_transpose(%a, %w, %bias, %a)" + settings +
                                          "%y = conv_transpose(%b, %w, %bias, %b, %b)" + settings + "return %x, %y"));
  EXPECT_EQ(results_of(executable, {line_of({3, -1}), line_of({3, -1}), tensor_of({1, 1, 1, 3}, {1, 2, 3})}),
            (std::vector<Floats>{{5, 0}, {8, 0}}));
}

TEST(GradientSteps, LayersOfDifferentSizesShareAStep) {
  const std::string settings =
      " {stride=[1, 2], padding=[0, 1], dilation=[1, 1], groups=1, output_padding=[0, 0], size=";
  const Executable executable(parse_graph(kTwoLines + kFilter + "%x = conv_transpose(%a, %w, %bias)" + settings +
                                          "[1, 2*s0]}\n%n = neg(%b)\n%y = conv_transpose(%n, %w, %bias)" + settings +
                                          "[1, s1]}\nreturn %x, %y"));
  EXPECT_EQ(executable.program().steps.size(), 2);
  EXPECT_EQ(results_of(executable, {line_of({1, 10}), line_of({1, 10}), tensor_of({1, 1, 1, 3}, {1, 2, 3})}),
            (std::vector<Floats>{{2, 13, 20, 30}, {-2, -13}}));
}

TEST(GradientSteps, AWeightsGradientSumsItsUses) {
  const Executable executable(parse_graph(kTwoLines + R"(
    %w = conv_weight_gradient(%a, %b, %b, %b) {kernel=[1, 3], stride=[1, 1], padding=[0, 1], dilation=[1, 1], groups=1}
    return %w)"));
  EXPECT_EQ(results_of(executable, {line_of({1, 2, 3}), line_of({1, 10})}), (std::vector<Floats>{{20, 122, 42}}));
  EXPECT_EQ(results_of(executable, {line_of({1}), line_of({})}), (std::vector<Floats>{{0, 0, 0}}));
}

TEST(GradientSteps, ALinearLayerPacksAWeightOfAnySize) {
  const Executable executable(parse_graph(R"(
    size s0
    size s1
    %x = input() {dtype="float32", index=0, shape=[1, s0]}
    %w = input() {dtype="float32", index=1, shape=[s1, s0]}
    %b = input() {dtype="float32", index=2, shape=[s1]}
    %y = linear(%x, %w, %b)
    return %y)"));
  EXPECT_EQ(
      results_of(executable, {tensor_of({1, 2}, {1, 10}), tensor_of({2, 2}, {1, 2, 3, 4}), tensor_of({2}, {0, 1})}),
      (std::vector<Floats>{{21, 44}}));
  EXPECT_EQ(results_of(executable, {tensor_of({1, 0}, {}), tensor_of({1, 0}, {}), tensor_of({1}, {7})}),
            (std::vector<Floats>{{7}}));
}

TEST(GradientSteps, APoolsGradientGoesToTheFirstMaximumOfEachWindow) {
  const auto with = [](const std::string& window) {
    return Executable(parse_graph(kTwoLines + "%x = max_pool_gradient(%a, %b) {" + window + "}\nreturn %x"));
  };
  const Executable overlapping = with("kernel=[1, 3], stride=[1, 2], padding=[0, 1], dilation=[1, 1]");
  EXPECT_EQ(results_of(overlapping, {line_of({1, 5, 2, 3, 3}), line_of({1, 10, 100})}),
            (std::vector<Floats>{{0, 11, 0, 100, 0}}));
  const Executable dilated = with("kernel=[1, 2], stride=[1, 1], padding=[0, 0], dilation=[1, 2]");
  EXPECT_EQ(results_of(dilated, {line_of({1, 5, 2, 3}), line_of({1, 10})}), (std::vector<Floats>{{0, 10, 1, 0}}));
}

/// The first draw is unused, and the other two are alike.
const std::string kDraws = kTwoLines + R"(
  %unused = draw() {dtype="int64", shape=[2, s1], distribution="random_", arguments=[0, s0], number=0}
  %u = draw() {dtype="float32", shape=[s0], distribution="normal_", arguments=[0.5, 2.0], number=1}
  %v = draw() {dtype="float32", shape=[s0], distribution="normal_", arguments=[0.5, 2.0], number=2}
  %y = sub(%v, %u)
  return %y)";

TEST(DrawStep, AsksTheHostForEveryDrawInOrder) {
  std::vector<std::string> calls;
  const auto draw = [&](const std::string& distribution, const Shape& arguments, const Tensor& result) {
    calls.push_back(join_text(distribution, arguments, " ", result.dtype, result.shape, " by ", result.strides));
    const auto number = static_cast<float>(calls.size() * calls.size());
    if (result.dtype == DType::f32) std::fill_n(static_cast<float*>(result.data), result.element_count(), number);
  };
  EXPECT_EQ(results_of(Executable(parse_graph(kDraws)), {line_of(Floats(3)), line_of(Floats(4))}, draw),
            (std::vector<Floats>{{5, 5, 5}}));
  const std::string normal = "normal_[0.5, 2.0] float32[3] by [1]";
  EXPECT_EQ(calls, (std::vector<std::string>{"random_[0, 3] int64[2, 4] by [4, 1]", normal, normal}));
}

TEST(DrawStep, NeedsAGenerator) {
  EXPECT_THROW(results_of(Executable(parse_graph(kDraws)), {line_of({1}), line_of({1})}), Error);
}

}  // namespace
}  // namespace boxwright
