// The formulas are PyTorch's, down to what they give at a kink, a pole or a NaN.
#include <numbers>

#include "autodiff/rules.h"

namespace boxwright::autodiff {
namespace {

void give_both(Step& s, Value first, Value second) {
  s.give(0, first);
  s.give(1, second);
}

/// For a function that is constant between its jumps.
void flat(Step& s) {
  for (size_t i = 0; i < s.node.operands.size(); ++i) s.give(i, s.gradient.like(0));
}

void extreme(Step& s) {
  const Term x = s.operand(0);
  const Term other = s.operand(1);
  const Term& g = s.gradient;
  const auto beats = [&](const Term& a, const Term& b) { return s.node.op == Op::maximum ? b < a : a < b; };
  const auto matches = [&](const Term& a, const Term& b) { return s.node.op == Op::maximum ? b <= a : a <= b; };
  if (!s.attributes.has("tie")) {
    const Term shared = x.equals(other).choose(g * 0.5, g);
    give_both(s, beats(other, x).choose(0, shared), beats(x, other).choose(0, shared));
  } else if (s.attributes.flag("tie")) {
    give_both(s, matches(x, other).choose(g, 0), beats(other, x).choose(g, 0));
  } else {
    // The result tells as much as the operand, and the next layer keeps it anyway.
    const Term lost = matches(other, s.result());
    give_both(s, lost.choose(0, g), lost.choose(g, 0));
  }
}

void power(Step& s) {
  const Term base = s.operand(0);
  const Term exponent = s.operand(1);
  const Term slope = exponent * Term::combine(Op::pow, base, exponent - 1);
  const Term growth = (base.equals(0) & (0 <= exponent)).choose(0, s.result() * base.apply(Op::log));
  give_both(s, exponent.equals(0).choose(0, s.gradient * slope), s.gradient * growth);
}

void angle(Step& s) {
  const Term y = s.operand(0);
  const Term x = s.operand(1);
  const Term squares = x * x + y * y;
  const Term scaled = s.gradient * squares.equals(0).choose(0, 1 / squares);
  give_both(s, scaled * x, scaled * -y);
}

void rest_of_division(Step& s) {
  const Op division = s.node.op == Op::remainder ? Op::floor_div : Op::trunc_div;
  give_both(s, s.gradient, -s.gradient * Term::combine(division, s.operand(0), s.operand(1)));
}

}  // namespace

void add_pointwise_rules(Rules& rules) {
  rules[Op::exp] = [](Step& s) { s.give(0, s.gradient * s.result()); };
  rules[Op::expm1] = [](Step& s) { s.give(0, s.gradient * (s.result() + 1)); };
  rules[Op::log] = [](Step& s) { s.give(0, s.gradient / s.operand(0)); };
  rules[Op::log2] = [](Step& s) { s.give(0, s.gradient / (s.operand(0) * std::numbers::ln2)); };
  rules[Op::log1p] = [](Step& s) { s.give(0, s.gradient / (s.operand(0) + 1)); };
  rules[Op::sqrt] = [](Step& s) { s.give(0, s.gradient / (s.result() * 2)); };
  rules[Op::sin] = [](Step& s) { s.give(0, s.gradient * s.operand(0).apply(Op::cos)); };
  rules[Op::cos] = [](Step& s) { s.give(0, s.gradient * -s.operand(0).apply(Op::sin)); };
  rules[Op::tanh] = [](Step& s) { s.give(0, s.gradient * (1 - s.result() * s.result())); };
  rules[Op::sigmoid] = [](Step& s) { s.give(0, s.gradient * (1 - s.result()) * s.result()); };
  rules[Op::erf] = [](Step& s) {
    s.give(0, s.gradient * (-s.operand(0) * s.operand(0)).apply(Op::exp) * (2 * std::numbers::inv_sqrtpi));
  };
  rules[Op::neg] = [](Step& s) { s.give(0, -s.gradient); };
  rules[Op::abs] = [](Step& s) {
    const Term x = s.operand(0);
    s.give(0, s.gradient * ((0 < x).to(x.dtype()) - (x < 0).to(x.dtype())));
  };
  rules[Op::add] = [](Step& s) { give_both(s, s.gradient, s.gradient); };
  rules[Op::sub] = [](Step& s) { give_both(s, s.gradient, -s.gradient); };
  rules[Op::mul] = [](Step& s) { give_both(s, s.gradient * s.operand(1), s.gradient * s.operand(0)); };
  rules[Op::div] = [](Step& s) { give_both(s, s.gradient / s.operand(1), -s.gradient * (s.result() / s.operand(1))); };
  rules[Op::pow] = power;
  rules[Op::atan2] = angle;
  rules[Op::remainder] = rules[Op::fmod] = rest_of_division;
  rules[Op::minimum] = rules[Op::maximum] = extreme;
  for (const Op op : {Op::floor, Op::ceil, Op::round, Op::trunc, Op::floor_div, Op::trunc_div}) rules[op] = flat;
  rules[Op::where] = [](Step& s) {
    s.give(1, s.operand(0).choose(s.gradient, 0));
    s.give(2, s.operand(0).choose(0, s.gradient));
  };
  rules[Op::cast] = [](Step& s) { s.give(0, s.gradient.to(s.operand(0).dtype())); };
  rules[Op::detach] = [](Step& s) { s.give(1, s.gradient); };
}

}  // namespace boxwright::autodiff
