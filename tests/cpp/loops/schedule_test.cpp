#include "loops/schedule.h"

#include <gtest/gtest.h>

#include <set>

#include "ir/error.h"
#include "ir/text.h"

namespace boxwright::loops {
namespace {

Graph on_matrix(const std::string& text) {
  return parse_graph("size s0\nsize s1\n%x = input() {dtype=\"float32\", index=0, shape=[s0, s1]}\n" + text);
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

TEST(Schedule, EachOutputHasStorageOfItsOwn) {
  const Graph graph = on_matrix("%y = softmax(%x)\n%flat = reshape(%y) {shape=[s0*s1]}\nreturn %flat, %y, %x");
  const Schedule result = schedule(graph, Constants::fold);
  ASSERT_EQ(result.tasks.size(), 3);
  EXPECT_EQ(result.tasks[0].outputs[0], result.outputs[0]);
  EXPECT_EQ(std::set(result.outputs.begin(), result.outputs.end()).size(), 3);
}

}  // namespace
}  // namespace boxwright::loops
