// Elementary functions that are formulas in the primitive ones, written so that they do not cancel or overflow early.
#include <cmath>
#include <numbers>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

Term atan2(const auto& y, const auto& x) { return Term::combine(Op::atan2, y, x); }

/// Tells -0 from 0 too.
Term is_negative(const Term& x) { return is_float(x.dtype()) ? (x < 0) | (1 / x < 0) : x.to(DType::i64) < 0; }

Term with_sign_of(const Term& magnitude, const Term& x) { return is_negative(x).choose(-magnitude, magnitude); }

Term other_leg(const Term& x) { return ((1 - x) * (1 + x)).sqrt(); }

/// exp(|x|) / 2, which is finite a little longer than exp(|x|).
Term half_exp(const Term& x) {
  const Term root = (x.abs() * 0.5).apply(Op::exp);
  return root * 0.5 * root;
}

Term cosh(const Term& x) {
  const Term half = half_exp(x);
  return half + 0.25 / half;
}

// Past this, 1 + x * x is x * x in every precision.
constexpr double kHuge = 0x1p28;

Term sinh(const Term& x) { return x.apply(Op::tanh) * cosh(x); }

Term sinc(const Term& x) { return x.equals(0).choose(1, (x * pi).apply(Op::sin) / (x * pi)); }

Term asinh(const Term& x) {
  const Term a = x.abs();
  const Term usual = (a + a * a / (1 + (1 + a * a).sqrt())).apply(Op::log1p);
  return with_sign_of((a < kHuge).choose(usual, a.apply(Op::log) + ln2), x);
}

Term acosh(const Term& x) {
  const Term usual = ((x - 1) + (x - 1).sqrt() * (x + 1).sqrt()).apply(Op::log1p);
  return (x < kHuge).choose(usual, x.apply(Op::log) + ln2);
}

Term hypot(Call& c, const Term& x, const Term& y) {
  const Term longer = x.abs().at_least(y.abs());
  const Term ratio = x.abs().at_most(y.abs()) / longer;
  const Term usual = longer.equals(0).choose(0, longer * (1 + ratio * ratio).sqrt());
  const Term length = (x.abs().equals(HUGE_VAL) | y.abs().equals(HUGE_VAL)).choose(HUGE_VAL, usual);
  return with_slopes(c, length, {{x, x / length}, {y, y / length}});
}

Term logaddexp(Call& c, const Term& x, const Term& y) {
  const Term gap = x.equals(y).choose(0, (x - y).abs());  // Equal infinities have no difference.
  return with_slopes(c, x.at_least(y) + (-gap).apply(Op::exp).apply(Op::log1p),
                     {{x, (x - y).apply(Op::sigmoid)}, {y, (y - x).apply(Op::sigmoid)}});
}

Term logit(Call& c) {
  const auto log_odds = [](const Term& p) { return (p / (1 - p)).apply(Op::log); };
  const Term x = floating_self(c);
  const Term slope = 1 / (x * (1 - x));
  if (!c.has("eps") || c.real("eps") < 0) {
    return with_slopes(c, log_odds(x), {{x, ((0 <= x) & (x <= 1)).choose(slope, NAN)}});
  }
  const Term low = x.like(c.real("eps"));
  return with_slopes(c, log_odds((x < low).choose(low, x.at_most(1 - low))),
                     {{gated(c, x, (low <= x) & (x <= 1 - low)), slope}});
}

Term round(Call& c) {
  const Term x(c.b, c.self());
  const int64_t decimals = c.has("decimals") ? c.integer("decimals") : 0;
  if (!is_float(x.dtype())) {
    if (decimals != 0) bad_input("round: decimals need a floating-point tensor, got ", x.dtype());
    return x;
  }
  const double scale = std::pow(10.0, static_cast<double>(std::abs(decimals)));
  if (decimals == 0) return x.apply(Op::round);
  return decimals > 0 ? (x * scale).apply(Op::round) / scale : (x / scale).apply(Op::round) * scale;
}

/// A shift that is negative, or as wide as the dtype, pushes every bit out.
Term shift(Call& c, bool left) {
  const DType dtype = c.common_dtype({c.at(0), c.at(1)});
  if (!is_integer(dtype)) bad_input(c.name(), ": is not defined on ", dtype, " tensors");
  const Values v = c.operands({c.at(0), c.at(1)}, dtype);
  const Term x = Term(c.b, v[0]).to(DType::i64);
  const Term bits = Term(c.b, v[1]).to(DType::i64);
  const auto count = c.at(1).is_tensor() ? std::nullopt : c.at(1).number().as_int();
  if (count && 0 <= *count && *count < 63) {
    const Term factor = x.like(int64_t{1} << *count);
    return (left ? x * factor : x.floor_div(factor)).to(dtype);
  }
  const Term fits = (0 <= bits) & (bits < (left ? 64 : 63));
  const Term power = Term::combine(Op::pow, 2, fits.choose(bits, 0));
  return fits.choose(left ? x * power : x.floor_div(power), left ? x.like(0) : -(x < 0).to(DType::i64)).to(dtype);
}

Value ignoring_nan(Call& c, Op op) {
  const Values v = c.operands({c.at(0), c.at(1)}, c.common_dtype({c.at(0), c.at(1)}));
  const Term x(c.b, v[0]);
  const Term y(c.b, v[1]);
  const Term extreme = Term::combine(op, x, y);
  const Term first_wins = c.flag("first_takes_ties") ? y.is_nan() | x.equals(y) : y.is_nan();
  return c.detached(x.is_nan().choose(y, y.is_nan().choose(x, extreme)),
                    first_wins.choose(x, x.is_nan().choose(y, extreme)));
}

Term xlogy(Call& c, const Term& x, const Term& y) {
  const Term logarithm = y.apply(Op::log);
  return with_slopes(c, (x.equals(0) & ~y.is_nan()).choose(0, x * logarithm),
                     {{gated(c, x, ~(x.equals(0) & (y <= 0))), logarithm}, {y, x / y}});
}

}  // namespace

void add_function_rules(Rules& rules) {
  using Formula = Term (*)(const Term&);
  // A slope is given where the formula's own is NaN somewhere, or cancels.
  const auto unary = [&](const char* name, Formula formula, Formula slope = nullptr) {
    rules.add({name}, [=](Call& c) {
      const Term x = floating_self(c);
      return slope ? with_slopes(c, formula(x), {{x, slope(x)}}) : formula(x);
    });
  };
  unary("tan", [](const Term& x) { return x.apply(Op::sin) / x.apply(Op::cos); });
  unary(
      "asin", [](const Term& x) { return atan2(x, other_leg(x)); }, [](const Term& x) { return 1 / other_leg(x); });
  unary(
      "acos", [](const Term& x) { return atan2(other_leg(x), x); }, [](const Term& x) { return -1 / other_leg(x); });
  unary("atan", [](const Term& x) { return atan2(x, 1); });
  unary("sinh", sinh, cosh);
  unary("cosh", cosh, sinh);
  unary("asinh", asinh, [](const Term& x) { return 1 / (x * x + 1).sqrt(); });
  unary("acosh", acosh, [](const Term& x) { return 1 / ((x - 1) * (x + 1)).sqrt().abs(); });
  unary("atanh", [](const Term& x) { return (x.apply(Op::log1p) - (-x).apply(Op::log1p)) * 0.5; });
  unary("sinc", sinc, [](const Term& x) { return x.equals(0).choose(0, ((x * pi).apply(Op::cos) - sinc(x)) / x); });
  unary("deg2rad", [](const Term& x) { return x * (pi / 180); });
  unary("rad2deg", [](const Term& x) { return x * (180 / pi); });
  unary("frac", [](const Term& x) { return x - x.apply(Op::trunc); });

  const auto binary = [&](const char* name, Term (*formula)(Call&, const Term&, const Term&)) {
    rules.add({name}, [=](Call& c) {
      const Values v = c.operands({c.at(0), c.at(1)}, c.floating(c.common_dtype({c.at(0), c.at(1)})));
      return formula(c, {c.b, v[0]}, {c.b, v[1]});
    });
  };
  binary("hypot", hypot);
  binary("logaddexp", logaddexp);
  binary("copysign",
         [](Call& c, const Term& x, const Term& y) { return with_zero_gradient(c, with_sign_of(x.abs(), y), y); });
  binary("xlogy", xlogy);

  rules.add({"logit"}, logit);
  rules.add({"round"}, round);
  rules.add({"signbit"}, [](Call& c) { return is_negative({c.b, c.self()}); });
  rules.add({"isposinf"}, [](Call& c) { return floating_self(c).equals(HUGE_VAL); });
  rules.add({"isneginf"}, [](Call& c) { return floating_self(c).equals(-HUGE_VAL); });
  rules.add({"fmax"}, [](Call& c) { return ignoring_nan(c, Op::maximum); });
  rules.add({"fmin"}, [](Call& c) { return ignoring_nan(c, Op::minimum); });
  rules.add({"bitwise_left_shift", "__lshift__"}, [](Call& c) { return shift(c, true); });
  rules.add({"bitwise_right_shift", "__rshift__"}, [](Call& c) { return shift(c, false); });
}

}  // namespace boxwright::import
