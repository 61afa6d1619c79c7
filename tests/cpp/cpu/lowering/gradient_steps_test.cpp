// The layers of a backward graph, from text to results. Their weights are inputs, as trained ones are.
#include <gtest/gtest.h>

#include <algorithm>

#include "api/weights.h"
#include "ir/text.h"

namespace boxwright {
namespace {

using Floats = std::vector<float>;

Tensor tensor_of(const Ints& shape, const Floats& values) {
  Tensor tensor = Tensor::allocate(DType::f32, shape);
  std::ranges::copy(values, static_cast<float*>(tensor.data));
  return tensor;
}

Tensor line_of(const Floats& values) { return tensor_of({1, 1, std::ssize(values), 1}, values); }

std::vector<Floats> results_of(const Executable& executable, const std::vector<Tensor>& inputs) {
  ConstantCache cache;
  Weights weights(executable, {}, cache);
  weights.prepare(executable, cache, {});
  std::vector<Floats> results;
  for (const Tensor& result : executable.run(weights.constants(), inputs, {.threads = 2})) {
    results.emplace_back(static_cast<float*>(result.data), static_cast<float*>(result.data) + result.element_count());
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
  const std::string settings = " {stride=[1, 2], padding=[0, 1], dilation=[1, 1], groups=1, size=";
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

}  // namespace
}  // namespace boxwright
