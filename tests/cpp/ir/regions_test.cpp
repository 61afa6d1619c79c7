#include "ir/regions.h"

#include <gtest/gtest.h>

#include "fuzz/targets.h"
#include "ir/expr_table.h"
#include "ir/text.h"
#include "support/branching.h"

namespace boxwright {
namespace {

const std::string kVector = "size s0\n%x = input() {dtype=\"float32\", index=0, shape=[s0]}\n";
const std::string kArgument = "%a = argument() {dtype=\"float32\", index=0, shape=[s0]}\n";
const std::string kFilter = kArgument + "%m = eq(%a, %a)\nsize s1 <= s0\n%p = nonzero(%m) {defines=s1}\n";

std::string region(const std::string& name, const std::string& text) {
  return "region ^" + name + " {\n" + text + "\n}\n";
}

std::string map_of(const std::string& body, const std::string& attributes = "carried=0, count=s0, defines=[]",
                   const std::string& declarations = "") {
  return kVector + declarations + region("0", body) + "%y = map(%x) {body=^0, " + attributes + "}\nreturn %y";
}

std::string if_of(const std::string& then, const std::string& attributes = "condition=equal(s0, 6), defines=[]",
                  const std::string& declarations = "") {
  return kVector + declarations + region("0", then) + region("1", kArgument + "return %a") +
         "%y = if(%x) {then=^0, otherwise=^1, " + attributes + "}\nreturn %y";
}

void expect_refusals(std::string (*attempt)(const std::string&),
                     const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& [text, reason] : cases) {
    const std::string refusal = attempt(text);
    EXPECT_NE(refusal.find(reason), std::string::npos) << text << "\n" << refusal;
  }
}

TEST(RegionText, PrintsAsItIsRead) {
  const std::string text = R"(size s0
%0 = input() {dtype="float32", index=0, shape=[s0]} : float32[s0]
region ^0 {
  size s1 <= s0 - 1
  iteration() {defines=s1}
  %1 = iota() {size=s1} : int64[s1] @ "net.py:2"
  return %1
}
size s2
%2 = map() {body=^0, carried=0, count=s0, defines=[s2]} : int64[s2] @ "net.py:1"
return %2, %0
)";
  EXPECT_EQ(to_text(parse_graph(text)), text);
}

TEST(RegionText, WhatIsMalformedIsNamed) {
  const std::string same = kArgument + "return %a";
  const std::string gathered = kFilter + "%g = gather(%a, %p)\nreturn %g";
  const std::string counted = "size s1\niteration() {defines=s1}\n";
  expect_refusals(
      [](const std::string& text) { return fuzz::try_text(text); },
      {
          {kVector + "region ^0 {\nreturn", "region ^0 does not end"},
          {kVector + "}\nreturn %x", "no region to end"},
          {kVector + region("0", "return") + "return %x", "no node holds region ^0"},
          {kVector + region("0", "return") + "if() {condition=true, defines=[], then=^0, otherwise=^0}\nreturn",
           "'^0' is not defined"},
          {kVector + "map() {body=1, carried=0, count=1, defines=[]}\nreturn", "'body' must be a region"},
          {kVector + same, "can only be in a region"},
          {map_of(kArgument), "'return' is missing"},
          {map_of("return %x"), "'%x' is not defined"},
          {map_of("%a = input() {dtype=\"float32\", index=1, shape=[2]}\nreturn %a"), "cannot be in this region"},
          {map_of("%a = argument() {dtype=\"float32\", index=1, shape=[s0]}\nreturn %a"), "no operand for argument 1"},
          {map_of("%a = argument() {dtype=\"float64\", index=0, shape=[s0]}\nreturn %a"), "expected float64[s0]"},
          {map_of("%a = argument() {dtype=\"float32\", index=0, shape=[99]}\nreturn %a"), "expected float32[99]"},
          {map_of("%a = scalar() {dtype=\"int64\", value=1}\nreturn %a"), "no axis 0"},
          {map_of(same, "carried=2, count=1, defines=[]"), "cannot carry 2"},
          {map_of(same, "carried=-1, count=1, defines=[]"), "cannot carry -1"},
          {map_of(same, "carried=0, count=1.5, defines=[]"), "must be an integer"},
          {map_of(gathered, "carried=1, count=1, defines=[]"), "expected float32[s0]"},
          {map_of(gathered), "'defines' must have 1 entries"},
          {map_of(gathered, "carried=0, count=1, defines=[s2]", "size s2 <= 1\n"), "without bounds"},
          {map_of(gathered, "carried=0, count=1, defines=[s0]"), "defines s0 again"},
          {map_of(gathered, "carried=0, count=s2, defines=[s2]", "size s2\n"), "needs the s2 it defines"},
          {map_of(gathered, "carried=0, count=s1, defines=[s2]", "size s2\n"), "s1 is not defined"},
          {map_of(kFilter + "%i = iota() {size=s1 + s2}\nreturn %i", "carried=0, count=1, defines=[s2]", "size s2\n"),
           "s2 is not defined"},
          {map_of(counted + "%i = iota() {size=s1}\n%r = reshape(%i) {shape=[1, s1]}\nreturn %r"),
           "only the first axis"},
          {map_of("iteration() {defines=s0}\n%i = iota() {size=1}\nreturn %i"), "defines s0 again"},
          {map_of(kFilter + "size s2 <= s1\niteration() {defines=s2}\nreturn %a"), "must be known outside"},
          {if_of(counted + same), "cannot be in this region"},
          {if_of(same, "condition=s0, defines=[]"), "must be a boolean"},
          {if_of(same + ", %a"), "2 and 1 results"},
          {if_of(kFilter + "return %p"), "on one side"},
      });
}

TEST(RegionText, NestsOnlySoDeep) {
  const auto nested = [](int depth) {
    std::string text;
    for (int i = 0; i < depth; ++i) text += "region ^0 {\n";
    for (int i = 0; i < depth; ++i) text += "return\n}\nmap() {body=^0, carried=0, count=1, defines=[]}\n";
    return text + "return";
  };
  EXPECT_EQ(fuzz::try_text(nested(kDeepestRegion)), "");
  EXPECT_NE(fuzz::try_text(nested(100000)).find("line 65: regions are nested more than 64 deep"), std::string::npos);
}

TEST(RegionFiles, AForgedOneStaysWithinItsBuffers) {
  const std::string row =
      "iteration() {defines=s1}\n" + kArgument + "%r = slice(%a) {axis=0, size=1, start=s1, step=1}\n";
  const std::string patch = "%p = overwrite(%a, %r) {starts=[s1 + 1], steps=[1]}\nreturn %p";
  expect_refusals(
      [](const std::string& text) { return fuzz::try_file(fuzz::file_input(text)); },
      {
          {map_of(row + "return %r", "carried=0, count=s0 + 1, defines=[]", "size s1\n"), "reaches outside"},
          {map_of(row + "return %r", "carried=0, count=7, defines=[]", "size s1 <= s0 - 1\n"), "iteration's bound"},
          {map_of(row + patch, "carried=1, count=s0, defines=[]", "size s1\n"), "reaches outside"},
          {map_of(kArgument + "return %a", "carried=1, count=2 - s0, defines=[]"), "count is negative"},
          {map_of(kArgument + "return %a", "carried=0, count=1125899906842624, defines=[]"), "overflows"},
          {map_of(kArgument + "return %a", "carried=1, count=1, defines=[], reversed=1"), "no attribute 'reversed'"},
          {if_of(kArgument + "%r = reshape(%a) {shape=[1000]}\nreturn %r"), "number of elements"},
          {if_of(kArgument + "%r = slice(%a) {axis=0, size=5 - s0, start=0, step=1}\nreturn %r"), "negative"},
          {if_of("%w = parameter() {dtype=\"float32\", index=0, shape=[9]}\nreturn %w"), "no tensor of float32[9]"},
          {if_of(kArgument + "%d = detach(%a)\nreturn %d"), "cannot hold detach"},
      });
}

TEST(RegionBuilding, ConstantsAndBroadcastsAreCopiedInAndTheRestIsCapturedOnce) {
  Builder b;
  testing::Branching regions(b);
  const Expr n = Expr::size_symbol(0);
  const Term x(b, b.add(Op::input, {}, ops::Input{{0, DType::f32, {n}}}));
  const Value weights = b.expand(-Term(b, b.add(Op::parameter, {}, ops::Parameter{{0, DType::f32, {1}}})), {n});
  const Value spare = -x;
  const auto weighted = [&] {
    b.add(Op::exp, {spare});
    return Values{x * weights};
  };
  const Value y = regions.branch(less(n, 2), weighted, [&] { return Values{x}; })[0];
  EXPECT_EQ(y->operands, Values{x});
  EXPECT_EQ(y.type(), Value(x).type());
}

TEST(RegionBuilding, ResultsThatDoNotFitAreUnsupported) {
  Builder b;
  testing::Branching regions(b);
  const Value x = b.iota(3);
  const std::function<void()> attempts[] = {
      [&] {
        regions.branch(
            Expr::boolean(true), [&] { return Values{x}; }, [&] { return Values{b.unsqueeze(x, 0)}; });
      },
      [&] { regions.loop(2, {}, [&](const Expr& i, const Values&) { return Values{b.unsqueeze(b.iota(i), 0)}; }); },
      [&] { regions.loop(2, {x}, [&](const Expr&, const Values& old) {
              return Values{b.concat({old[0], x}, 0)};
            }); },
  };
  for (const auto& attempt : attempts) {
    try {
      attempt();
      ADD_FAILURE();
    } catch (const Error& error) {
      EXPECT_EQ(error.kind, ErrorKind::unsupported) << error.what();
    }
  }
}

TEST(LazySizes, APartThatDoesNotMatterMayDivideByZero) {
  const Expr n = Expr::size_symbol(0);
  const auto evaluated = [&](const Expr& e) {
    ExprTable table;
    const auto slots = table.add_all({n, e});
    ExprValues values(table);
    values.bind(slots[0], {.i = 0});
    return values.integer(slots[1]);
  };
  const auto substituted = [&](const Expr& e) { return *substitute(e, [](const Expr&) { return Expr(0); }).as_int(); };
  using Way = std::function<int64_t(const Expr&)>;
  for (const Way& value_of : {Way(evaluated), Way(substituted)}) {
    // The operands are sorted by their ops, so these put the division on either side.
    for (const Expr& risky : {equal(floor_div(6, n), 2), negation(equal(floor_div(6, n), 2))}) {
      EXPECT_EQ(value_of(both(less_equal(1, n), risky)), 0);
      EXPECT_EQ(value_of(either(less_equal(n, 0), risky)), 1);
      EXPECT_EQ(value_of(select(equal(n, 0), 7, risky)), 7);
      EXPECT_THROW(value_of(both(equal(n, 0), risky)), Error);
    }
    Expr chain = equal(floor_div(6, n), 2);
    for (int i = 0; i < 100; ++i) chain = both(chain, negation(chain));
    EXPECT_THROW(value_of(chain), Error);
  }
}

}  // namespace
}  // namespace boxwright
