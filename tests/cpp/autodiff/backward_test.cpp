// Each test is a forward graph, and its backward one or what passes between the two.
#include "autodiff/backward.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "api/differentiated.h"
#include "ir/error.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/passes.h"

namespace boxwright::autodiff {
namespace {

void add_after_operands(const Node* node, std::vector<const Node*>& nodes) {
  if (std::ranges::count(nodes, node) > 0) return;
  for (const Value operand : node->operands) add_after_operands(operand.node, nodes);
  nodes.push_back(node);
}

/// The order in which a rule builds two operands is the C++ compiler's choice, so the nodes are put in a fixed one.
std::string normal_text(const Graph& graph) {
  const Graph merged = passes::merge_common_nodes(graph);
  std::vector<const Node*> nodes;
  for (const auto& node : merged.nodes()) {
    if (node->op == Op::input) nodes.push_back(node.get());
  }
  for (const Value output : merged.outputs) add_after_operands(output.node, nodes);
  return to_text(copy_nodes(nodes, merged.outputs));
}

/// Declares a float32[s0] input for each name.
std::string inputs(const std::vector<std::string>& names) {
  std::string text = "size s0\n";
  for (size_t i = 0; i < names.size(); ++i) {
    text += join_text("%", names[i], " = input() {dtype=\"float32\", index=", i, ", shape=[s0]}\n");
  }
  return text;
}

class Gradients : public ::testing::Test {
 protected:
  /// Forward holds the results of the `stored` ops in memory. All outputs may get a gradient, and the `seeded` do.
  void derive(const std::string& text, const Ints& wanted, const std::vector<Op>& stored = {},
              const Ints& seeded = {0}) {
    forward = parse_graph(text);
    Problem problem{forward, {}, wanted};
    for (const auto& node : forward.nodes()) {
      problem.sources.inputs += node->op == Op::input ? 1 : 0;
      problem.stored.push_back(std::ranges::count(stored, node->op) > 0);
    }
    saved = choose_saved(problem, axis_range(0, std::ssize(forward.outputs)));
    backward = derive_backward(problem, saved, seeded);
    verify(backward.graph);
  }

  void expect_backward(const std::string& text) const {
    EXPECT_EQ(normal_text(backward.graph), normal_text(parse_graph(text)));
  }

  std::vector<Op> kept() const {
    std::vector<Op> ops;
    for (const Value value : saved.kept) ops.push_back(value->op);
    return ops;
  }

  Graph forward;
  Saved saved;
  Backward backward;
};

const std::string kExponential = inputs({"x"}) + "%e = exp(%x)\n%y = neg(%e)\nreturn %y";

TEST_F(Gradients, WhatForwardStoresIsKept) {
  derive(kExponential, {0}, {Op::exp, Op::neg});
  EXPECT_EQ(kept(), std::vector{Op::exp});
  EXPECT_EQ(saved.sources, Ints{});
  expect_backward(inputs({"e", "g"}) + "%n = neg(%g)\n%dx = mul(%n, %e)\nreturn %dx");
}

TEST_F(Gradients, WhatForwardFusesIsComputedAgain) {
  derive(kExponential, {0});
  EXPECT_TRUE(saved.kept.empty());
  EXPECT_EQ(saved.sources, Ints{0});
  expect_backward(inputs({"g", "x"}) + "%n = neg(%g)\n%e = exp(%x)\n%dx = mul(%n, %e)\nreturn %dx");
}

TEST_F(Gradients, RecomputingStartsFromTheNearestKeptValue) {
  derive(inputs({"x"}) + "%c = cumsum(%x)\n%n = neg(%c)\n%y = exp(%n)\nreturn %y", {0}, {Op::cumsum});
  EXPECT_EQ(kept(), std::vector{Op::cumsum});
  EXPECT_EQ(saved.sources, Ints{});
}

TEST_F(Gradients, OnlyWantedSourcesGetOneAndOnlyWhatTheyNeedIsSaved) {
  derive(inputs({"a", "b", "unused"}) + "%y = mul(%a, %b)\nreturn %y", {0, 2});
  EXPECT_EQ(backward.reached, Ints{0});
  EXPECT_EQ(saved.sources, Ints{1});
  expect_backward(inputs({"g", "b"}) + "%da = mul(%g, %b)\nreturn %da");
}

TEST_F(Gradients, AnOutputWithoutOneAddsNothing) {
  const std::string text = inputs({"x"}) + "%y = neg(%x)\n%z = log(%x)\nreturn %y, %z";
  derive(text, {0}, {}, {0});
  expect_backward(inputs({"g", "x"}) + "%dx = neg(%g)\nreturn %dx");
  derive(text, {0}, {}, {0, 1});
  expect_backward(inputs({"g", "h", "x"}) + "%q = div(%h, %x)\n%n = neg(%g)\n%dx = add(%q, %n)\nreturn %dx");
}

TEST_F(Gradients, WhatDependsOnParametersAloneIsNotKept) {
  derive(R"(
    %x = input() {dtype="float32", index=0, shape=[4]}
    %w = parameter() {dtype="float32", index=0, shape=[4]}
    %e = exp(%w)
    %y = mul(%x, %e)
    return %y)",
         {0, 1}, {Op::exp});
  EXPECT_TRUE(saved.kept.empty());
  EXPECT_EQ(saved.sources, (Ints{0, 1}));
  EXPECT_EQ(backward.reached, (Ints{0, 1}));
}

TEST_F(Gradients, ThoseOfGathersAreOneChainOfScatters) {
  derive(inputs({"x", "p"}) + R"(
    %i = cast(%p) {dtype="int64"}
    %a = gather(%x, %i) {from_end=1}
    %j = neg(%i)
    %b = gather(%x, %j) {from_end=1}
    %y = sub(%a, %b)
    return %y)",
         {0, 1}, {Op::gather});
  EXPECT_TRUE(saved.kept.empty());
  EXPECT_EQ(backward.reached, Ints{0});
  expect_backward(inputs({"g", "p"}) + R"(
    %zero = scalar() {dtype="float32", value=0.0}
    %thin = reshape(%zero) {shape=[1]}
    %zeros = expand(%thin) {shape=[s0]}
    %i = cast(%p) {dtype="int64"}
    %j = neg(%i)
    %n = neg(%g)
    %once = scatter(%zeros, %n, %j) {accumulate=1, from_end=1}
    %twice = scatter(%once, %g, %i) {accumulate=1, from_end=1}
    return %twice)");
}

TEST_F(Gradients, ThoseOfSlicesAreAddedOnlyWhereTheyMayOverlap) {
  const auto sums_with = [&](const std::string& second) {
    derive(inputs({"x"}) + "%a = slice(%x) {axis=0, start=0, step=2, size=3}\n%b = slice(%x) {axis=0, size=3, " +
               second + "}\n%y = sub(%a, %b)\nreturn %y",
           {0});
    return std::ranges::count_if(backward.graph.nodes(), [](const auto& node) { return node->op == Op::add; });
  };
  EXPECT_EQ(sums_with("start=1, step=2"), 0);
  EXPECT_EQ(sums_with("start=6, step=2"), 0);
  EXPECT_EQ(sums_with("start=4, step=2"), 1);
  EXPECT_EQ(sums_with("start=1, step=1"), 1);
  EXPECT_EQ(sums_with("start=s0 - 6, step=2"), 1);
}

TEST_F(Gradients, ADetachStopsOneOrSendsItToItsHistory) {
  derive(inputs({"a", "b"}) + "%d = detach(%a)\n%y = add(%d, %b)\nreturn %y", {0, 1});
  EXPECT_EQ(backward.reached, Ints{1});
  derive(inputs({"a", "b"}) + "%n = neg(%b)\n%y = detach(%a, %n)\nreturn %y", {0, 1});
  EXPECT_EQ(backward.reached, Ints{1});
  expect_backward(inputs({"g"}) + "%db = neg(%g)\nreturn %db");
}

TEST(IdleDetaches, GoUnlessTheyStopOrSendAGradient) {
  const std::string start = inputs({"a", "b"});
  const Graph graph = parse_graph(start + "%y = detach(%a, %b)\nreturn %y");
  const auto text_for = [&](const Ints& wanted) { return to_text(without_idle_detaches(graph, {2}, wanted)); };
  EXPECT_EQ(text_for({}), to_text(parse_graph(start + "return %a")));
  EXPECT_EQ(text_for({0}), to_text(parse_graph(start + "%y = detach(%a)\nreturn %y")));
  EXPECT_EQ(text_for({1}), to_text(graph));
}

/// The shapes of what the whole pipeline keeps of a graph on %x.
std::string kept_shapes(const std::string& text) {
  const Differentiated graph(parse_graph(inputs({"x"}) + text), {.inputs = 1, .wanted = {0}, .outputs = {0}});
  const Differentiated::Half forward = graph.forward();
  const Program& program = forward.executable.program();
  std::string shapes;
  for (const BufferView& kept : program.kept) {
    Shape shape;
    for (const Slot size : kept.shape) shape.push_back(program.exprs.expr(size));
    shapes += join_text(shape);
  }
  return shapes;
}

TEST(KeptValues, AreTheFactorsOfAnOuterProductAndNotTheProduct) {
  const std::string product = R"(
    %e = exp(%x)
    %column = reshape(%e) {shape=[s0, 1]}
    %columns = expand(%column) {shape=[s0, s0]}
    %rows = permute(%columns) {order=[1, 0]}
    %p = mul(%columns, %rows)
  )";
  const std::string sum = "%y = reduce_sum(%q) {axes=[1]}\nreturn %y";
  EXPECT_EQ(kept_shapes(product + "%q = sin(%p)\n" + sum), "[s0]");
  EXPECT_EQ(kept_shapes(product + "%q = softmax(%p)\n" + sum), "[s0][s0, s0]");
}

TEST(KeptValues, IncludeWhatWasDrawn) {
  EXPECT_EQ(kept_shapes(R"(
    %noise = draw() {dtype="float32", shape=[s0], distribution="uniform_", arguments=[0.0, 1.0], number=0}
    %y = mul(%x, %noise)
    return %y)"),
            "[s0]");
}

}  // namespace
}  // namespace boxwright::autodiff
