// From graph text to results, with no Python.
#include <gtest/gtest.h>

#include <cstdlib>

#include "api/weights.h"
#include "cpu/device.h"
#include "ir/error.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "support/tensors.h"

namespace boxwright {
namespace {

using testing::Floats;
using testing::vector_of;

class Pipeline : public ::testing::Test {
 protected:
  Weights prepared(const Tensor& scale, uint64_t version = 0) {
    Weights weights(executable, {{scale, version}}, cache, device);
    weights.prepare(executable, cache, device);
    return weights;
  }

  Floats run(const Weights& weights, const Floats& input) {
    return testing::floats_of(executable.run(device, weights.constants(), {vector_of(input)}).at(0));
  }

  /// x[x != 0] * scale²
  Executable executable{parse_graph(R"text(
    size s0
    %x = input() {dtype="float32", index=0, shape=[s0]}
    require() {condition=less_equal(s0, 5), message="at most 5 elements, got {}", values=[s0]} @ "top (net.py:1)"
    %scale = parameter() {dtype="float32", index=0, shape=[1]}
    %squared = mul(%scale, %scale)
    %mask = cast(%x) {dtype="bool"}
    size s1 <= s0
    %positions = nonzero(%mask) {defines=s1}
    guard() {condition=less_equal(s1, 3)}
    %picked = gather(%x, %positions) {from_end=0}
    %wide = expand(%squared) {shape=[s1]}
    %y = mul(%picked, %wide)
    return %y)text")};
  ConstantCache cache;
  cpu::CpuDevice device{2};
};

TEST_F(Pipeline, SizesFollowTheData) {
  const Weights weights = prepared(vector_of({3}));
  EXPECT_EQ(run(weights, {0, 1, 0, 2}), (Floats{9, 18}));
  EXPECT_EQ(run(weights, {0, 0}), Floats{});
  EXPECT_EQ(run(weights, {}), Floats{});
}

TEST_F(Pipeline, AFailedCheckSaysWhichKindItIs) {
  const Weights weights = prepared(vector_of({3}));
  const auto failure = [&](const Floats& input) {
    try {
      run(weights, input);
    } catch (const Error& error) {
      return error;
    }
    return Error(ErrorKind::internal, "no failure");
  };
  EXPECT_STREQ(failure(Floats(6)).what(), "at most 5 elements, got 6");
  EXPECT_EQ(failure(Floats(6)).origin, "top (net.py:1)");
  EXPECT_EQ(failure({1, 1, 1, 1}).kind, ErrorKind::guard_miss);
  EXPECT_EQ(run(weights, {1}), Floats{9});
}

TEST_F(Pipeline, ConstantsAreSharedUntilTheirParameterChanges) {
  const Tensor scale = vector_of({3});
  const Weights first = prepared(scale);
  EXPECT_EQ(prepared(scale).constants(), first.constants());

  *static_cast<float*>(scale.data) = 2;
  EXPECT_NE(prepared(scale, 1).constants(), first.constants());
  EXPECT_EQ(run(prepared(scale, 1), {1}), Floats{4});
}

// The manual quotes this.
TEST(Running, FromAGraphToItsResults) {
  const Graph graph = parse_graph(R"text(
    %x = input() {dtype="float32", index=0, shape=[2]}
    %p = parameter() {dtype="float32", index=0, shape=[2]}
    %sums = cumsum(%p)
    %y = mul(%x, %sums)
    return %y)text");
  const std::vector<Parameter> parameters{{vector_of({1, 2})}};
  const std::vector<Tensor> inputs{vector_of({5, 7})};

  const Executable executable(graph);  // The passes, fusion and lowering.
  cpu::CpuDevice device(/*threads=*/2);

  ConstantCache cache;
  Weights weights(executable, parameters, cache, device);
  weights.prepare(executable, cache, device);  // Folds and packs the weights, once.

  const std::vector<Tensor> results = executable.run(device, weights.constants(), inputs);
  EXPECT_EQ(testing::floats_of(results.at(0)), (Floats{5, 21}));
}

TEST(Verifying, LeavesTheProgramAsItIs) {
  const Graph graph = parse_graph(R"text(
    size s0
    %x = input() {dtype="float32", index=0, shape=[s0]}
    %y = slice(%x) {axis=0, start=1, step=2, size=3}
    return %y)text");
  const auto checks = [&](const char* verify, Executable::Source source) {
    setenv("BOXWRIGHT_VERIFY", verify, 1);
    return Executable(graph, source).program().checks.size();
  };
  const std::string before = passes::verification_wanted() ? "1" : "0";
  EXPECT_EQ(checks("0", Executable::Source::importer), 0);
  EXPECT_EQ(checks("1", Executable::Source::importer), 0);
  EXPECT_GT(checks("0", Executable::Source::file), 0);
  setenv("BOXWRIGHT_VERIFY", before.c_str(), 1);
}

}  // namespace
}  // namespace boxwright
