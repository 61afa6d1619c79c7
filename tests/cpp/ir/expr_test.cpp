#include "ir/expr.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/error.h"
#include "ir/expr_table.h"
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

TEST(Expr, SubstitutionSimplifies) {
  const auto doubled = [](const Expr& symbol) { return symbol == kH ? std::optional(kW * 2) : std::nullopt; };
  EXPECT_EQ(substitute(floor_div(kH + 1, 2) * kW + 1, doubled), kW * kW + 1);
}

/// An expression, beside its value by plain arithmetic.
struct Sample {
  Expr expr;
  int64_t value;
};

Sample random_sample(testing::Random& random, const std::array<int64_t, 4>& symbols, int depth) {
  if (depth == 0) {
    const int64_t choice = random.integer(0, 5);
    const int64_t constant = random.integer(-4, 9);
    return choice < 4 ? Sample{std::array{kH, kW, kCount, kSigned}[choice], symbols[choice]}
                      : Sample{constant, constant};
  }
  const Sample a = random_sample(random, symbols, depth - 1);
  const Sample b = random_sample(random, symbols, static_cast<int>(random.integer(0, depth - 1)));
  const auto floored = [&](int64_t divisor) {
    return static_cast<int64_t>(std::floor(static_cast<double>(a.value) / static_cast<double>(divisor)));
  };
  const int64_t small = random.integer(1, 8);
  switch (random.integer(0, 9)) {
    case 0:
      return {a.expr + b.expr, a.value + b.value};
    case 1:
      return {a.expr - b.expr, a.value - b.value};
    case 2:
      return {a.expr * b.expr, a.value * b.value};
    case 3:
      return b.value == 0 ? a : Sample{floor_div(a.expr, b.expr), floored(b.value)};
    case 4:
      return {floor_div(a.expr, small), floored(small)};
    case 5:
      return {mod(a.expr, small), a.value - floored(small) * small};
    case 6:
      return {minimum(a.expr, b.expr), std::min(a.value, b.value)};
    case 7:
      return {maximum(a.expr, b.expr), std::max(a.value, b.value)};
    case 8:
      return {select(less(a.expr, b.expr), a.expr, small), a.value < b.value ? a.value : small};
    default:
      return {a.expr + either(equal(a.expr, b.expr), less_equal(b.expr, 0)),
              a.value + (a.value == b.value || b.value <= 0)};
  }
}

TEST(Expr, SimplifyingKeepsValuesAndRangesHold) {
  testing::Random random;
  for (int round = 0; round < 20000; ++round) {
    const int64_t h = random.integer(0, 12);
    const std::array symbols{h, random.integer(0, 12), random.integer(0, std::min<int64_t>(h, 9)),
                             random.integer(-9, 9)};
    const Sample sample = random_sample(random, symbols, 4);
    ASSERT_EQ(value_at(sample.expr, symbols).i, sample.value) << sample.expr;
    ASSERT_LE(sample.expr->range.low, sample.value) << sample.expr;
    ASSERT_GE(sample.expr->range.high, sample.value) << sample.expr;
  }
}

}  // namespace
}  // namespace boxwright
