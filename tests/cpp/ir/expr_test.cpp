#include "ir/expr.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/expr_table.h"
#include "ir/ops.h"
#include "ir/text.h"
#include "support/random.h"

namespace boxwright {
namespace {

const Expr kH = Expr::size_symbol(0);
const Expr kW = Expr::size_symbol(1);
const Expr kCount = Expr::size_symbol(2, minimum(kH, 9));
const Expr kSigned = Expr::free_symbol(3, ExprType::integer);

Number value_at(const Expr& e, const std::array<int64_t, 4>& symbols) {
  ExprTable table;
  const auto slots = table.add_all({kH, kW, kCount, kSigned, e});
  ExprValues values(table);
  for (size_t i = 0; i < symbols.size(); ++i) values.bind(slots[i], {.i = symbols[i]});
  return values.number(slots.back());
}

TEST(Expr, EqualSizesHaveOneForm) {
  EXPECT_EQ((kH + 1) * (kW + 2), kW * kH + kW + kH * 2 + 2);
  EXPECT_EQ(floor_div(floor_div(kH - 1, 2) + 1 - 1, 2) + 1, floor_div(kH + 3, 4));
  EXPECT_EQ(floor_div((kH * kW + kH + 3) * 9, kH * kW + kH + 3), 9);
  EXPECT_EQ(floor_div(kH, kW) * kW + mod(kH, kW), kH);
  EXPECT_EQ(minimum(kCount, kH), kCount);
  EXPECT_EQ(minimum(kCount, 1000), kCount);
}

TEST(Expr, ZeroAndOneAreOrdinaryValues) {
  for (const Expr& question : {equal(kH, 0), equal(kH, 1), less(0, kH), less(1, kCount)}) {
    EXPECT_FALSE(question.is_constant()) << question;
  }
}

TEST(Expr, RealArithmeticIsReplayed) {
  const Expr resized = convert(kH * apply_op(ExprOp::real_div, {800, kH}), ExprType::integer);
  EXPECT_EQ(value_at(resized, {305}).i, 799);
  EXPECT_EQ(value_at(resized, {400}).i, 800);
}

TEST(Expr, OverflowAndDivisionByZeroAreErrors) {
  EXPECT_THROW(value_at(kH * kW, {int64_t{1} << 40, int64_t{1} << 40}), Error);
  EXPECT_THROW(value_at(floor_div(kH, kW), {3, 0}), Error);
  EXPECT_EQ(value_at(select(equal(kW, 0), -1, floor_div(kH, kW)), {3, 0}).i, -1);
}

TEST(Expr, AChoiceKnowsItsOwnCondition) {
  const Expr is_wide = less(kH, kW);
  EXPECT_TRUE(select(is_wide, negation(is_wide), Expr::boolean(false)).is_false());
  EXPECT_TRUE(select(is_wide, is_wide, negation(is_wide)).is_true());
  EXPECT_FALSE(select(is_wide, is_wide, Expr::boolean(false)).is_constant());
}

TEST(Expr, SubstitutionSimplifies) {
  const auto doubled = [](const Expr& symbol) { return symbol == kH ? std::optional(kW * 2) : std::nullopt; };
  EXPECT_EQ(substitute(floor_div(kH + 1, 2) * kW + 1, doubled), kW * kW + 1);
}

TEST(Expr, SharedPartsAreComparedOnce) {
  const auto tower = [] {
    Expr e = convert(kH, ExprType::real);
    for (int i = 0; i < 100; ++i) e = e * e;
    return e;
  };
  EXPECT_EQ(tower(), tower());
}

using Symbols = std::array<int64_t, 4>;

/// An expression, beside its value by plain arithmetic.
struct Sample {
  Expr expr;
  int64_t value;
};

/// Makes random expressions for one set of values, and counts the rules that simplify them.
class Sampler {
 public:
  void choose_values() {
    const int64_t h = random.integer(0, random.pick({2, 12, 40}));
    symbols = {h, random.integer(0, 12), random.integer(0, std::min<int64_t>(h, 9)), random.integer(-9, 9)};
  }

  Sample sample(int depth) {
    if (depth == 0) {
      const int64_t choice = random.integer(0, 5);
      const int64_t constant = random.integer(-4, 9);
      return choice < 4 ? Sample{std::array{kH, kW, kCount, kSigned}[choice], symbols[choice]}
                        : Sample{constant, constant};
    }
    const Sample a = sample(depth - 1);
    const Sample b = sample(static_cast<int>(random.integer(0, depth - 1)));
    const int64_t small = random.integer(1, 8);
    switch (random.integer(0, 12)) {
      case 0:
        return {a.expr + b.expr, a.value + b.value};
      case 1:
        return {a.expr - b.expr, a.value - b.value};
      case 2:
        return {a.expr * b.expr, a.value * b.value};
      case 3:
        return b.value == 0 ? a : quotient(random.coin() ? a : Sample{a.expr * b.expr, a.value * b.value}, b);
      case 4:
        return quotient(a, {small, small});
      case 5:
        return quotient({a.expr * 2 + b.expr, a.value * 2 + b.value}, {small * 2, small * 2});
      case 6:
        return b.value == 0 ? a : Sample{mod(a.expr, b.expr), a.value - floored(a.value, b.value) * b.value};
      case 7:
        return {counted(minimum(a.expr, b.expr), ExprOp::minimum, a, b), std::min(a.value, b.value)};
      case 8:
        return {counted(maximum(a.expr, b.expr), ExprOp::maximum, a, b), std::max(a.value, b.value)};
      case 9: {
        const Sample test = condition(a, b);
        return {select(test.expr, a.expr, small), test.value ? a.value : small};
      }
      case 10:
        return through_reals(a, b, small);
      default: {
        const Sample p = condition(a, b);
        const Sample q = random.coin() ? condition(b, {small, small}) : p;
        return random.coin() ? Sample{b.expr + both(p.expr, q.expr), b.value + (p.value & q.value)}
                             : Sample{b.expr - either(p.expr, q.expr), b.value - (p.value | q.value)};
      }
    }
  }

  testing::Random random;
  Symbols symbols{};
  std::map<std::string, int> firings;

 private:
  static int64_t floored(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

  Expr counted(const Expr& result, ExprOp op, const Sample& a, const Sample& b) {
    const bool is_decided = result.is_constant() || result == a.expr || result == b.expr;
    const bool ranges_overlap = a.expr->range.high > b.expr->range.low && b.expr->range.high > a.expr->range.low;
    if (is_decided && !(a.expr - b.expr).is_constant()) {
      ++firings[join_text(name_of(op), ranges_overlap ? " by proof" : " by range")];
    }
    return result;
  }

  Sample quotient(const Sample& a, const Sample& b) {
    const Expr result = floor_div(a.expr, b.expr);
    const bool divides = result->op == ExprOp::floor_div;
    if (!b.expr.is_constant()) {
      firings["long division"] += !divides;
    } else if (!a.expr.is_constant() && b.value > 1) {
      firings["whole terms leave a division"] += result->op == ExprOp::sum;
      firings["a small remainder vanishes"] += result.is_constant();
      firings["divisions merge"] += divides && result->args[1].as_int() > b.value;
      firings["a common factor cancels"] += divides && result->args[1].as_int() < b.value;
    }
    return {result, floored(a.value, b.value)};
  }

  Sample condition(const Sample& a, const Sample& b) {
    switch (random.integer(0, 3)) {
      case 0:
        return {counted(equal(a.expr, b.expr), ExprOp::equal, a, b), a.value == b.value};
      case 1:
        return {counted(less_equal(a.expr, b.expr), ExprOp::less_equal, a, b), a.value <= b.value};
      case 2:
        return {negation(less(a.expr, b.expr)), a.value >= b.value};
      default:
        return {convert(a.expr, ExprType::boolean), a.value != 0};
    }
  }

  Sample through_reals(const Sample& a, const Sample& b, int64_t divisor) {
    Expr expr = apply_op(ExprOp::real_div, {a.expr, divisor});
    double value = static_cast<double>(a.value) / static_cast<double>(divisor);
    const auto other = static_cast<double>(b.value);
    const auto apply = [&](std::initializer_list<std::pair<Expr, double>> choices) {
      std::tie(expr, value) = random.pick(choices);
    };
    apply({{expr + b.expr, value + other},
           {expr - b.expr, value - other},
           {expr * b.expr, value * other},
           {minimum(expr, b.expr), std::min(value, other)},
           {maximum(expr, b.expr), std::max(value, other)}});
    apply({{expr, value},
           {apply_op(ExprOp::real_floor, {expr}), std::floor(value)},
           {apply_op(ExprOp::real_ceil, {expr}), std::ceil(value)},
           {apply_op(ExprOp::real_round, {expr}), std::nearbyint(value)},
           {apply_op(ExprOp::real_sqrt, {expr * expr}), std::sqrt(value * value)}});
    return {convert(expr, ExprType::integer), static_cast<int64_t>(value)};
  }
};

TEST(Expr, SimplifyingKeepsValuesAndRangesHold) {
  Sampler sampler;
  for (int round = 0; round < 6000; ++round) {
    sampler.choose_values();
    const Sample sample = sampler.sample(round % 3 + 2);
    ASSERT_EQ(value_at(sample.expr, sampler.symbols).i, sample.value) << sample.expr;
    ASSERT_LE(sample.expr->range.low, sample.value) << sample.expr;
    ASSERT_GE(sample.expr->range.high, sample.value) << sample.expr;
  }
  for (const char* rule : {"long division", "whole terms leave a division", "a small remainder vanishes",
                           "divisions merge", "a common factor cancels"}) {
    EXPECT_GT(sampler.firings[rule], 0) << rule;
  }
  for (const char* op : {"min", "max", "less_equal", "equal"}) {
    for (const char* means : {" by range", " by proof"}) {
      EXPECT_GT(sampler.firings[join_text(op, means)], 0) << op << means;
    }
  }
}

TEST(Expr, SubstitutionKeepsValues) {
  Sampler sampler;
  for (int round = 0; round < 1500; ++round) {
    sampler.choose_values();
    const Sample inner = sampler.sample(1);
    const Symbols outer = sampler.symbols;
    sampler.symbols[3] = inner.value;
    const Sample sample = sampler.sample(3);
    const Expr result =
        substitute(sample.expr, [&](const Expr& s) { return s == kSigned ? std::optional(inner.expr) : std::nullopt; });
    ASSERT_EQ(value_at(result, outer).i, sample.value) << sample.expr << " with " << inner.expr;
  }
}

// A saved graph's types are checked against sizes that have been simplified a second time.
TEST(Expr, ReadsBackFromTextAsItWas) {
  Sampler sampler;
  for (int round = 0; round < 1500; ++round) {
    sampler.choose_values();
    Builder b;
    for (const Expr& symbol : {kH, kW, kCount, kSigned}) b.graph.add(Op::given, {}, ops::Given{symbol});
    b.graph.outputs = {b.iota(sampler.sample(3).expr)};
    ASSERT_EQ(parse_graph(to_text(b.graph)).outputs[0].shape(), b.graph.outputs[0].shape());
  }
}

}  // namespace
}  // namespace boxwright
