#include <gtest/gtest.h>

#include "ir/formulas.h"
#include "ir/text.h"
#include "support/branching.h"
#include "support/running.h"
#include "support/tensors.h"

namespace boxwright::testing {
namespace {

class RegionSteps : public ::testing::Test, public Branching {
 protected:
  RegionSteps() : Branching(builder) {}

  /// Through the text form, and with a file's checks.
  void compile(const Values& outputs) {
    const std::string text = to_text(finish(outputs));
    const Graph parsed = parse_graph(text);
    EXPECT_EQ(to_text(parsed), text);
    executable = std::make_unique<Executable>(parsed, Executable::Source::file);
  }

  std::vector<Floats> run(const Floats& values) {
    std::vector<Floats> results;
    for (const Tensor& result : run_on_cpu(*executable, {vector_of(values)}, parameters)) {
      results.push_back(floats_of(result));
    }
    return results;
  }

  Error failure(const Floats& values) {
    try {
      run(values);
    } catch (const Error& error) {
      return error;
    }
    return {ErrorKind::internal, "no failure"};
  }

  Term term(Value value) { return {b, value}; }
  Term element(const Expr& index) { return term(b.slice(x, 0, index, 1)); }

  Builder builder;
  const Expr n = Expr::size_symbol(0);
  const Term x{builder, builder.add(Op::input, {}, ops::Input{{0, DType::f32, {n}}})};
  std::vector<Parameter> parameters;
  std::unique_ptr<Executable> executable;
};

using Results = std::vector<Floats>;

TEST_F(RegionSteps, AnIfRunsOneSideAndSelectsItsSize) {
  const Expr is_odd = equal(mod(n, 2), 1);
  const auto padded = [&] { return Values{b.concat({x, b.full({1}, 9, DType::f32)}, 0)}; };
  const Value even = branch(is_odd, padded, [&] { return Values{x}; })[0];
  EXPECT_EQ(even.shape(), Shape{select(is_odd, n + 1, n)});
  compile({term(even) * 2});
  EXPECT_EQ(run({1, 2, 3}), (Results{{2, 4, 6, 18}}));
  EXPECT_EQ(run({1, 2}), (Results{{2, 4}}));
  EXPECT_EQ(run({}), Results{{}});
}

TEST_F(RegionSteps, SizesThatOnlyASideKnowsShareANewSymbol) {
  const auto filtered = [&] {
    const Value kept = above(x, 0);
    return Values{kept, -term(kept)};
  };
  const Values results = branch(less(2, n), filtered, [&] { return Values{x, x}; });
  ASSERT_TRUE(results[0].shape()[0].is_symbol());
  compile({results[0], term(results[0]) * results[1]});
  EXPECT_EQ(run({1, -2, 3}), (Results{{1, 3}, {-1, -9}}));
  EXPECT_EQ(run({-1, -2, -3}), (Results{{}, {}}));
  EXPECT_EQ(run({1, -2}), (Results{{1, -2}, {1, 4}}));
}

TEST_F(RegionSteps, TheSideThatIsNotTakenMayDivideByZero) {
  const Expr share = floor_div(6, n);
  const auto ones = [&] { return Values{b.full({share}, 1, DType::f32)}; };
  const Expr has_some = negation(equal(n, 0));
  const Value chosen = branch(both(has_some, less(1, share)), ones, [&] { return Values{x}; })[0];
  const Value repeated = loop(n, {}, [&](const Expr&, const Values&) { return ones(); })[0];
  compile({chosen, repeated});
  EXPECT_EQ(run({}), (Results{{}, {}}));
  EXPECT_EQ(run({5, 5, 5}), (Results{{1, 1}, Floats(6, 1)}));
  EXPECT_EQ(run({5, 5, 5, 5}), (Results{{5, 5, 5, 5}, Floats(4, 1)}));
}

TEST_F(RegionSteps, ChecksActOnlyWhenTheirRegionRunsAndKeepItsNode) {
  const auto checked = [&] {
    b.graph.add(Op::require, {}, ops::Require{less(n, 4), "{} is too many", {n}}, "inner.py:1");
    return Values{};
  };
  const auto guarded = [&] {
    b.graph.add(Op::guard, {}, ops::Guard{less(n, 3)});
    return Values{};
  };
  branch(equal(mod(n, 2), 0), checked, guarded);
  compile({x});
  EXPECT_EQ(run({1, 2}), (Results{{1, 2}}));
  const Error refused = failure({1, 2, 3, 4});
  EXPECT_EQ(refused.kind, ErrorKind::input);
  EXPECT_STREQ(refused.what(), "4 is too many");
  EXPECT_EQ(refused.origin, "inner.py:1");
  EXPECT_EQ(failure({1, 2, 3, 4, 5}).kind, ErrorKind::guard_miss);
}

TEST_F(RegionSteps, AMapCarriesAndCollects) {
  const Values results = loop(n, {b.full({1}, 10, DType::f32)}, [&](const Expr& i, const Values& carried) {
    const Term total = element(i) + carried[0];
    return Values{total, total, b.slice(x, 0, 0, i), b.expand(total, {16})};
  });
  EXPECT_EQ(results[1].shape(), Shape{n});
  compile({results[0], results[1], results[2], b.slice(results[3], 0, 0, n * 2, 8)});
  EXPECT_EQ(run({1, 2, 3}), (Results{{16}, {11, 13, 16}, {1, 1, 2}, {11, 11, 13, 13, 16, 16}}));
  EXPECT_EQ(run({}), (Results{{10}, {}, {}, {}}));
}

TEST_F(RegionSteps, CarriedValuesMayChangePlaces) {
  compile(loop(n, {x, -x}, [&](const Expr&, const Values& pair) { return Values{pair[1], pair[0]}; }));
  EXPECT_EQ(run({1, 2}), (Results{{1, 2}, {-1, -2}}));
  EXPECT_EQ(run({1}), (Results{{-1}, {1}}));
}

TEST_F(RegionSteps, APatchIsWrittenInPlaceAfterAllReadsAndNotIntoTheOperand) {
  const Values results = loop(maximum(n - 1, 0), {x}, [&](const Expr& i, const Values& carried) {
    const Value old = b.slice(carried[0], 0, i + 1, 1);
    const Value sum = term(b.slice(carried[0], 0, i, 1)) + old;
    return Values{b.add(Op::overwrite, {carried[0], sum}, ops::Overwrite{{i + 1}, {1}}), old};
  });
  compile({results[0], results[1], x});
  EXPECT_EQ(run({1, 2, 3, 4}), (Results{{1, 3, 6, 10}, {2, 3, 4}, {1, 2, 3, 4}}));
  EXPECT_EQ(run({}), (Results{{}, {}, {}}));
}

TEST_F(RegionSteps, APatchMayHaveStepsAndAPlaceThatDependsOnData) {
  compile(loop(n, {b.full({2, 4}, 0, DType::f32)}, [&](const Expr& i, const Values& carried) {
    const Expr row = Expr::free_symbol(7, ExprType::integer);
    b.graph.add(Op::item, {b.cast(b.select(x, 0, i), DType::i64)}, ops::Item{row});
    const Value patch = b.full({1, 2}, i + 1, DType::f32);
    return Values{b.add(Op::overwrite, {carried[0], patch}, ops::Overwrite{{row, mod(i, 2)}, {1, 2}})};
  }));
  EXPECT_EQ(run({1, 0, 0}), (Results{{3, 2, 3, 2, 1, 0, 1, 0}}));
  EXPECT_STREQ(failure({2}).what(), "overwrite: a slice reaches outside its tensor");
}

TEST_F(RegionSteps, RegionsNest) {
  compile(loop(n, {}, [&](const Expr& i, const Values&) {
    const auto larger = [&] {
      return loop(i, {}, [&](const Expr& j, const Values&) { return Values{above(element(j) - element(i), 0)}; });
    };
    return branch(equal(mod(i, 2), 1), larger, [&] { return Values{element(i) * 100}; });
  }));
  EXPECT_EQ(run({5, 3, 9, 4}), (Results{{500, 2, 900, 1, 5}}));
}

TEST_F(RegionSteps, WeightsInRegionsAreFoldedOnce) {
  parameters.push_back({vector_of({3})});
  const Value weight = term(b.add(Op::parameter, {}, ops::Parameter{{0, DType::f32, {1}}})) * 2;
  const auto scaled = [&] { return Values{x * b.expand(weight, {n})}; };
  const auto shifted = [&] { return Values{x + b.expand(weight, {n})}; };
  compile({term(branch(less(1, n), scaled, shifted)[0]) - b.expand(weight, {n})});
  EXPECT_EQ(run({1, 2}), (Results{{0, 6}}));
  EXPECT_EQ(run({1}), (Results{{1}}));
  cpu::CpuDevice device;
  const ConstantData constants = constants_of(*executable, device, parameters);
  EXPECT_EQ(constants, ConstantData(3, constants.at(0)));
}

TEST_F(RegionSteps, HalvesCrossTheBoundary) {
  const Term half = x.to(DType::f16);
  const auto squared = [&] { return Values{half * half}; };
  compile({term(branch(less(1, n), squared, [&] { return Values{half}; })[0]).to(DType::f32)});
  EXPECT_EQ(run({1.5, 2}), (Results{{2.25, 4}}));
  EXPECT_EQ(run({1.5}), (Results{{1.5}}));
}

TEST_F(RegionSteps, AnEndlessMapCanBeInterrupted) {
  compile(loop(n * (int64_t{1} << 50), {x}, [&](const Expr&, const Values& carried) { return carried; }));
  int checks = 0;
  cpu::CpuDevice device(1, [&] {
    if (++checks == 2) throw std::out_of_range("stop");
  });
  EXPECT_THROW(executable->run(device, {}, {vector_of({1})}), std::out_of_range);
}

TEST_F(RegionSteps, AProfileHasTheInnerSteps) {
  compile(loop(n, {}, [&](const Expr& i, const Values&) { return Values{element(i) * element(i)}; }));
  std::vector<StepRecord> records;
  cpu::CpuDevice device;
  executable->run(device, {}, {vector_of({1, 2})}, {.profile = &records});
  std::string steps;
  for (const StepRecord& record : records) steps += join_text(record.name, " at ", record.depth, "; ");
  EXPECT_EQ(steps, "map at 0; loop at 1; loop at 1; ");
}

}  // namespace
}  // namespace boxwright::testing
