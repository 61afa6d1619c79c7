#include "loops/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/text.h"

namespace boxwright::loops {
namespace {

Graph on_matrix(const std::string& text) {
  return parse_graph("size s0\nsize s1\n%x = input() {dtype=\"float32\", index=0, shape=[s0, s1]}\n" + text);
}

/// The types of what is stored on the way to the outputs.
std::string temporaries_of(const Graph& graph) {
  std::vector<Type> types;
  for (const Storage& storage : schedule(graph, Constants::fold).storages) {
    if (storage.kind == Storage::Kind::temporary) types.push_back(storage.value.type());
  }
  return join_text(types);
}

/// With %a and %b, which are %x stretched along the last and the first of three axes.
Graph on_broadcasts(const std::string& text) {
  return on_matrix(R"(
    %tall = reshape(%x) {shape=[s0, s1, 1]}
    %a = expand(%tall) {shape=[s0, s1, s1]}
    %flat = reshape(%x) {shape=[s0, 1, s1]}
    %b = expand(%flat) {shape=[s0, s1, s1]}
  )" + text);
}

TEST(Schedule, AViewIsIndexArithmeticInItsReadersLoop) {
  const Graph graph = on_matrix(R"(
    %rows = slice(%x) {axis=0, start=1, step=2, size=3}
    %t = permute(%rows) {order=[1, 0]}
    %y = exp(%t)
    return %y)");
  const Schedule result = schedule(graph, Constants::fold);
  ASSERT_EQ(result.tasks.size(), 1);
  const BoundLoop& bound = result.tasks[0].loop.value();
  EXPECT_EQ(join_text(bound.arguments), "[s1, 3, 1, 2*s1, 0]");
  EXPECT_EQ(to_text(bound.loop), R"(for i0 < a0, i1 < a1
  r0: float32 = in0[a0 + a2*i0 + a3*i1]
  r1: float32 = exp(r0)
  out[a4 + a1*i0 + a2*i1] = r1
)");
}

TEST(Schedule, PiecesAreComputedStraightIntoTheirConcat) {
  const Graph graph = on_matrix("%a = exp(%x)\n%b = neg(%x)\n%y = concat(%a, %b) {axis=1}\nreturn %y");
  const Schedule result = schedule(graph, Constants::fold);
  ASSERT_EQ(result.tasks.size(), 2);
  for (const Task& task : result.tasks) EXPECT_EQ(task.outputs, result.outputs);
}

Graph split_and_joined(const std::string& more) {
  return parse_graph(R"(
    size s0
    %x = input() {dtype="float32", index=0, shape=[s0, 16]}
    %w = parameter() {dtype="float32", index=0, shape=[16, 16]}
    %b = parameter() {dtype="float32", index=1, shape=[16]}
    %narrow = slice(%w) {axis=1, start=0, step=1, size=8}
    %first = linear(%x, %w, %b)
    %half = slice(%first) {axis=1, start=8, step=1, size=8}
    %second = linear(%half, %narrow, %b)
    %all = concat(%first, %second) {axis=1}
  )" + more);
}

bool linear_takes_pitch(const Node& node, int operand) { return node.op == Op::linear && operand <= 0; }

TEST(Schedule, KernelsThatTakeAPitchSplitAndJoinWithoutACopy) {
  const Graph graph = split_and_joined("return %all");
  const Schedule result = schedule(graph, Constants::fold, 0, linear_takes_pitch);
  ASSERT_EQ(result.tasks.size(), 2);
  const auto place = [](const Location& location) { return join_text(location.offset, " of ", location.pitch); };
  for (const Task& task : result.tasks) EXPECT_EQ(task.outputs, result.outputs);
  EXPECT_EQ(place(result.tasks[0].piece.value()), "0 of 32");
  EXPECT_EQ(place(result.tasks[1].inputs[0]), "8 of 32");
  EXPECT_EQ(place(result.tasks[1].piece.value()), "16 of 32");
  EXPECT_EQ(schedule(graph, Constants::fold).tasks.size(), 5);
}

TEST(Schedule, OtherKernelsGetOneDenseCopyOfAPiece) {
  const Graph graph = split_and_joined("%y = softmax(%first)\n%z = cumsum(%first)\nreturn %all, %y, %z");
  const Schedule result = schedule(graph, Constants::fold, 0, linear_takes_pitch);
  ASSERT_EQ(result.tasks.size(), 5);
  for (const size_t reader : {3, 4}) {
    EXPECT_EQ(result.tasks[reader].inputs[0].storage, result.tasks[2].outputs[0]);
    EXPECT_EQ(result.tasks[reader].inputs[0].pitch, 0);
  }
}

TEST(Schedule, WhatIsBroadcastIsComputedOnce) {
  const Graph graph = on_matrix(R"(
    %row = slice(%x) {axis=0, start=0, step=1, size=1}
    %e = exp(%row)
    %wide = expand(%e) {shape=[s0, s1]}
    %y = add(%x, %wide)
    return %y)");
  const Schedule result = schedule(graph, Constants::fold);
  ASSERT_EQ(result.tasks.size(), 2);
  EXPECT_EQ(result.tasks[0].node->op, Op::exp);
}

TEST(Schedule, ACheapOuterProductIsComputedAgainAndACostlyOneIsStored) {
  const std::string readers = "%y = reduce_sum(%p) {axes=[1]}\n%z = reduce_max(%p) {axes=[2]}\nreturn %y, %z";
  EXPECT_EQ(temporaries_of(on_broadcasts("%p = mul(%a, %b)\n" + readers)), "[]");
  EXPECT_EQ(temporaries_of(on_broadcasts("%p = pow(%a, %b)\n" + readers)), "[float32[s0, s1, s1]]");

  std::string chain = "%v0 = mul(%a, %b)\n";
  for (int i = 0; i < 40; ++i) chain += join_text("%v", i + 1, " = add(%v", i, ", %a)\n");
  EXPECT_EQ(temporaries_of(on_broadcasts(chain + "%p = neg(%v40)\n" + readers)), "[float32[s0, s1, s1]]");
}

TEST(Schedule, AnIndexIsStoredNarrow) {
  EXPECT_EQ(temporaries_of(on_matrix(R"(
    %narrow = cast(%x) {dtype="int32"}
    %wide = cast(%narrow) {dtype="int64"}
    %y = gather(%x, %wide) {from_end=1}
    return %y)")),
            "[int32[s0, s1]]");
}

TEST(Schedule, AGatherIsRepeatedOnlyIfItIsLargerThanItsSources) {
  const std::string readers = "%y = reduce_sum(%g) {axes=[0]}\n%z = reduce_sum(%g) {axes=[1]}\nreturn %y, %z";
  EXPECT_EQ(temporaries_of(on_broadcasts(R"(
    %i = cast(%a) {dtype="int64"}
    %j = cast(%b) {dtype="int64"}
    %g = gather(%x, %i, %j) {from_end=1}
  )" + readers)),
            "[]");
  EXPECT_EQ(
      temporaries_of(on_matrix("%i = cast(%x) {dtype=\"int64\"}\n%g = gather(%x, %i, %i) {from_end=1}\n" + readers)),
      "[float32[s0, s1]]");
}

TEST(Schedule, ASumThatIsLargerThanItsSourcesRunsInsideTheReductionsThatReadIt) {
  const std::string sum = R"(
    %p = mul(%a, %b)
    %thin = reshape(%p) {shape=[1, s0, s1, s1]}
    %wide = expand(%thin) {shape=[7, s0, s1, s1]}
    %s = reduce_sum(%wide) {axes=[0]}
    %y = reduce_max(%s) {axes=[1]}
  )";
  EXPECT_EQ(temporaries_of(on_broadcasts(sum + "%z = reduce_sum(%s) {axes=[2]}\nreturn %y, %z")), "[]");
  // Under a broadcast, it would be added up again for each element.
  EXPECT_EQ(temporaries_of(on_broadcasts(sum + R"(
    %row = reshape(%s) {shape=[1, s0, s1, s1]}
    %rows = expand(%row) {shape=[9, s0, s1, s1]}
    %z = reduce_sum(%rows) {axes=[2, 3]}
    return %y, %z)")),
            "[float32[s0, s1, s1]]");
}

TEST(Schedule, AChainOfScattersRunsInPlaceAndKnowsWhichExtentsKeepApart) {
  const Graph graph = on_matrix(R"(
    %i = cast(%x) {dtype="int64"}
    %count = iota() {size=s1}
    %line = reshape(%count) {shape=[1, s1]}
    %columns = expand(%line) {shape=[s0, s1]}
    %once = scatter(%x, %x, %i, %columns) {from_end=1, accumulate=1}
    %twice = scatter(%once, %x, %columns, %columns) {from_end=1, accumulate=1}
    return %twice)");
  const Schedule result = schedule(graph, Constants::fold);
  ASSERT_EQ(result.tasks.size(), 3);
  for (const Task& task : result.tasks) EXPECT_EQ(task.outputs, result.outputs);
  const auto checks = [](const Loop& loop) {
    return std::ranges::count(loop.body, Instruction::Kind::index, &Instruction::kind);
  };
  const Loop& once = result.tasks[1].loop.value().loop;
  EXPECT_EQ(once.scatter.value().apart, std::vector{1});
  EXPECT_EQ(checks(once), 1);
  // A count to s1 needs a check as an index into s0 rows.
  EXPECT_EQ(checks(result.tasks[2].loop.value().loop), 1);
}

TEST(Schedule, EachOutputHasStorageOfItsOwn) {
  const Graph graph = on_matrix("%y = softmax(%x)\n%flat = reshape(%y) {shape=[s0*s1]}\nreturn %flat, %y, %x");
  const Schedule result = schedule(graph, Constants::fold);
  ASSERT_EQ(result.tasks.size(), 3);
  EXPECT_EQ(result.tasks[0].outputs[0], result.outputs[0]);
  EXPECT_EQ(std::set(result.outputs.begin(), result.outputs.end()).size(), 3);
}

}  // namespace
}  // namespace boxwright::loops
