// What the whole pipeline makes of graphs with regions.
#include "ir/regions.h"

#include <gtest/gtest.h>

#include "cpu/backend.h"
#include "ir/text.h"
#include "support/branching.h"
#include "support/draft.h"

namespace boxwright::testing {
namespace {

class RegionPasses : public ::testing::Test {
 protected:
  /// How often each op occurs afterwards, at any depth.
  std::map<Op, int> ops_after_passes(const Values& outputs) {
    std::map<Op, int> counts;
    optimised = run_passes(pipeline_for(cpu::target(), passes::Purpose::running), regions.finish(outputs));
    for_each_node(optimised, [&](const Node& node) { ++counts[node.op]; });
    return counts;
  }

  Value input(const Shape& shape) { return d.add(Op::input, {}, ops::Input{{0, DType::f32, shape}}); }

  /// As the importer makes one, of channels-first maps.
  Value convolved(Value x) {
    const Value y = d.conv(d.permute(x, {0, 2, 3, 1}), 4, 1, {.stride = {1, 1}, .padding = {0, 0}, .dilation = {1, 1}});
    return d.permute(y, {0, 3, 1, 2});
  }

  Random random;
  Draft d{random};
  Branching regions{d};
  const Expr n = Expr::size_symbol(0);
  Graph optimised;
};

TEST_F(RegionPasses, PaddingBetweenConvolutionsChangesNoLayout) {
  Value x = d.permute(input({1, n, 5, 4}), {0, 3, 1, 2});
  for (const int64_t multiple : {2, 3}) {
    x = convolved(x);
    const auto padded = [&] { return Values{d.concat({x, d.full({1, 4, 1, 5}, 0, DType::f32)}, 2)}; };
    x = regions.branch(
        equal(mod(n, multiple), 0), [&] { return Values{x}; }, padded)[0];
  }
  ops_after_passes({d.permute(convolved(x), {0, 2, 3, 1})});
  for_each_node(optimised, [&](const Node& node) {
    EXPECT_TRUE(node.op != Op::permute || node.constant || uniform_value(node.result())) << to_text(optimised);
  });
}

TEST_F(RegionPasses, LayersInARegionAreFoldedAndFused) {
  const Value x = input({n, 4});
  const Value scales = d.parameter({4});
  const auto ops = ops_after_passes(regions.loop(n, {x}, [&](const Expr&, const Values& carried) {
    return Values{(Term(d, d.linear(carried[0], 4)) * d.expand(scales, {n, 4})).at_least(0)};
  }));
  EXPECT_FALSE(ops.contains(Op::maximum));
  EXPECT_TRUE(optimised.outputs[0]->as<ops::Map>().body.graph().outputs[0].is(Op::linear)) << to_text(optimised);
}

TEST_F(RegionPasses, WhatOnlyAnUnusedResultNeedsIsDropped) {
  const Value x = input({n});
  const Value wave = d.add(Op::sin, {x});
  const auto side = [&] { return Values{d.add(Op::cos, {wave}), d.add(Op::neg, {x})}; };
  const auto ops = ops_after_passes({regions.branch(less(n, 2), side, [&] { return Values{wave, x}; })[1]});
  EXPECT_EQ(ops, (std::map<Op, int>{{Op::input, 1}, {Op::if_, 1}, {Op::argument, 2}, {Op::neg, 1}}));
}

TEST_F(RegionPasses, OnlyEqualBranchesAreMerged) {
  const Value x = input({n});
  Values results;
  for (const Op op : {Op::sin, Op::cos, Op::sin}) {
    const auto side = [&] { return Values{d.add(op, {x})}; };
    results.push_back(regions.branch(less(n, 2), side, [&] { return Values{x}; })[0]);
  }
  EXPECT_EQ(ops_after_passes(results).at(Op::if_), 2);
  EXPECT_EQ(optimised.outputs[0], optimised.outputs[2]);
}

TEST_F(RegionPasses, NmsIsLimitedOnlyIfNoRegionReadsItsWholeCount) {
  const Value boxes = input({n, 4});
  const Expr count = regions.new_size(n);
  const Value kept = d.add(Op::nms, {boxes, d.select(boxes, 1, 0)}, ops::Nms{{count}, Expr::real(0.5)});
  const Value best = d.slice(kept, 0, 0, minimum(count, 3));
  for (const Expr& read : {minimum(count, 3), count}) {
    const auto counted = [&] { return Values{Term(d, best) + read}; };
    ops_after_passes(regions.branch(less(n, 2), counted, [&] { return Values{best}; }));
    EXPECT_EQ(to_text(optimised).find("limit=3") != std::string::npos, read != count);
  }
}

}  // namespace
}  // namespace boxwright::testing
