#include <gtest/gtest.h>

#include "ir/formulas.h"
#include "ir/text.h"
#include "support/random.h"
#include "support/running.h"

namespace boxwright::testing {
namespace {

template <class T>
Tensor integers_within(DType dtype, const Ints& shape, int64_t low, int64_t high, Random& random) {
  Tensor tensor = Tensor::allocate(dtype, shape);
  for (T& value : std::span(static_cast<T*>(tensor.data), tensor.element_count()))
    value = static_cast<T>(random.integer(low, high));
  return tensor;
}

TEST(BlendBytes, TheKernelIsItsFormulaForAnyTaps) {
  const Graph graph = parse_graph(R"(
    size s0
    size s1
    size s2
    size s3
    size s4
    %x = input() {dtype="uint8", index=0, shape=[s0, s1, s2]}
    %rows = input() {dtype="int32", index=1, shape=[s3]}
    %down = input() {dtype="int32", index=2, shape=[s3]}
    %columns = input() {dtype="int32", index=3, shape=[s4]}
    %across = input() {dtype="int32", index=4, shape=[s4]}
    %y = blend_bytes(%x, %rows, %down, %columns, %across)
    return %y)");
  const Executable kernel(graph);
  const Executable formula(with_formulas(graph, [](const Node& node) { return node.op != Op::blend_bytes; }));
  Random random;
  for (int round = 0; round < 40; ++round) {
    const Ints shape{random.integer(0, 3), random.integer(1, 9), random.integer(1, 9)};
    std::vector inputs{integers_within<uint8_t>(DType::u8, shape, round % 4 == 0 ? 255 : 0, 255, random)};
    for (const int axis : {1, 2}) {
      const int64_t length = round == 1 ? 300 : random.integer(0, 40);
      const int64_t margin = round % 5 == 0 ? INT32_MAX - shape[axis] : 2;
      inputs.push_back(integers_within<int32_t>(DType::i32, {length}, -margin, shape[axis] + margin, random));
      inputs.push_back(integers_within<int32_t>(DType::i32, {length}, -300, 2300, random));
    }
    const auto bytes_from = [&](const Executable& executable) {
      const Tensor result = run_on_cpu(executable, inputs)[0];
      const auto* first = static_cast<const uint8_t*>(result.data);
      return std::vector(first, first + result.element_count());
    };
    ASSERT_EQ(bytes_from(kernel), bytes_from(formula)) << round;
  }
}

}  // namespace
}  // namespace boxwright::testing
