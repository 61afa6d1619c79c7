// int8 layers from text to results. Every byte stands for itself less 5, and every bias is 1.
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/text.h"
#include "support/running.h"
#include "support/tensors.h"

namespace boxwright {
namespace {

using testing::tensor_of;
using Bytes = std::vector<uint8_t>;

Tensor bytes_of(const Ints& shape, const Bytes& values) {
  Tensor tensor = Tensor::allocate(DType::u8, shape);
  std::ranges::copy(values, static_cast<uint8_t*>(tensor.data));
  return tensor;
}

std::vector<Bytes> byte_results(const Executable& executable, const std::vector<Tensor>& inputs, const Tensor& weight) {
  std::vector<Bytes> results;
  const Tensor bias = testing::vector_of(testing::Floats(weight.shape[0], 1));
  for (const Tensor& result : testing::run_on_cpu(executable, inputs, {{weight}, {bias}})) {
    const auto* bytes = static_cast<const uint8_t*>(result.data);
    results.emplace_back(bytes, bytes + result.element_count());
  }
  return results;
}

std::string byte_layer(const std::string& name, const std::string& x, int padding, const std::string& residual = "") {
  return join_text(name, " = int8_conv(", x, ", %w, %bias", residual.empty() ? "" : ", ", residual,
                   ") {stride=[1, 1], padding=[0, ", padding, "], dilation=[1, 1], groups=1, x_grid=[1.0, 5.0], ",
                   residual.empty() ? "" : "residual_grid=[1.0, 5.0], ", "result_grid=[1.0, 5.0]}\n");
}

TEST(Int8Steps, LevelsShareAStepUnlessOneFeedsTheOther) {
  const std::string start = R"(
    size s0
    size s1
    %a = input() {dtype="uint8", index=0, shape=[1, 1, s0, 1]}
    %b = input() {dtype="uint8", index=1, shape=[1, 1, s1, 1]}
    %w = parameter() {dtype="float32", index=0, shape=[1, 1, 1, 3]}
    %bias = parameter() {dtype="float32", index=1, shape=[1]}
  )";
  const Tensor weight = tensor_of({1, 1, 1, 3}, {1, 2, 127});
  const Tensor none = bytes_of({1, 1, 0, 1}, {});
  const Tensor one = bytes_of({1, 1, 1, 1}, {9});
  const Executable pooled(parse_graph(start + byte_layer("%x", "%a", 1) + byte_layer("%y", "%b", 1) + "return %x, %y"));
  EXPECT_EQ(pooled.program().steps.size(), 1);
  EXPECT_EQ(byte_results(pooled, {bytes_of({1, 1, 2, 1}, {8, 6}), one}, weight), (std::vector<Bytes>{{139, 11}, {14}}));
  EXPECT_EQ(byte_results(pooled, {none, one}, weight), (std::vector<Bytes>{{}, {14}}));

  const Executable in_turn(parse_graph(start + byte_layer("%x", "%b", 1) + byte_layer("%y", "%x", 1) + "return %y"));
  EXPECT_EQ(in_turn.program().steps.size(), 2);
  EXPECT_EQ(byte_results(in_turn, {none, one}, weight), (std::vector<Bytes>{{24}}));
}

TEST(Int8Steps, SlicesAndConcatenationsOfBytesCopyNothing) {
  const std::string start = R"(
    %a = input() {dtype="uint8", index=0, shape=[1, 1, 2, 3]}
    %w = parameter() {dtype="float32", index=0, shape=[8, 2, 1, 1]}
    %bias = parameter() {dtype="float32", index=1, shape=[8]}
    %front = slice(%a) {axis=3, start=0, step=1, size=2}
    %back = slice(%a) {axis=3, start=1, step=1, size=2}
  )";
  const Executable executable(parse_graph(start + byte_layer("%x", "%front", 0) + byte_layer("%y", "%back", 0, "%x") +
                                          "%both = concat(%x, %y) {axis=3}\nreturn %both"));
  EXPECT_EQ(executable.program().steps.size(), 2);
  testing::Floats weight;
  for (int channel = 0; channel < 8; ++channel) weight.insert(weight.end(), {3, 127});
  Bytes expected;
  for (const uint8_t byte : {154, 158, 33, 161}) expected.insert(expected.end(), 8, byte);
  EXPECT_EQ(byte_results(executable, {bytes_of({1, 1, 2, 3}, {12, 6, 5, 14, 5, 6})}, tensor_of({8, 2, 1, 1}, weight)),
            std::vector<Bytes>{expected});
}

TEST(Int8Steps, ALinearLayerTakesAnyLeadingAxes) {
  const Executable executable(parse_graph(R"(
    %a = input() {dtype="uint8", index=0, shape=[2, 1, 2]}
    %w = parameter() {dtype="float32", index=0, shape=[1, 2]}
    %bias = parameter() {dtype="float32", index=1, shape=[1]}
    %y = int8_linear(%a, %w, %bias) {x_grid=[1.0, 5.0], result_grid=[1.0, 5.0]}
    return %y
  )"));
  EXPECT_EQ(byte_results(executable, {bytes_of({2, 1, 2}, {12, 6, 14, 5})}, tensor_of({1, 2}, {3, 127})),
            (std::vector<Bytes>{{154, 33}}));
}

}  // namespace
}  // namespace boxwright
