// The formulas are PyTorch's, down to what they give at a kink, a pole or a NaN.
#include <numbers>

#include "autodiff/rules.h"

namespace boxwright::autodiff {
namespace {

void give_both(Pullback& p, Value first, Value second) {
  p.give(0, first);
  p.give(1, second);
}

/// For a function that is constant between its jumps.
void flat(Pullback& p) {
  for (size_t i = 0; i < p.node.operands.size(); ++i) p.give(i, p.gradient.like(0));
}

void extreme(Pullback& p) {
  const Term x = p.operand(0);
  const Term other = p.operand(1);
  const Term& g = p.gradient;
  const auto beats = [&](const Term& a, const Term& b) { return p.node.op == Op::maximum ? b < a : a < b; };
  const auto matches = [&](const Term& a, const Term& b) { return p.node.op == Op::maximum ? b <= a : a <= b; };
  const std::optional<bool> tie = p.node.as<ops::Extremum>().tie;
  if (!tie) {
    const Term shared = x.equals(other).choose(g * 0.5, g);
    give_both(p, beats(other, x).choose(0, shared), beats(x, other).choose(0, shared));
  } else if (*tie) {
    give_both(p, matches(x, other).choose(g, 0), beats(other, x).choose(g, 0));
  } else {
    // The result tells as much as the operand, and the next layer keeps it anyway.
    const Term lost = matches(other, p.result());
    give_both(p, lost.choose(0, g), lost.choose(g, 0));
  }
}

void power(Pullback& p) {
  const Term base = p.operand(0);
  const Term exponent = p.operand(1);
  const Term slope = exponent * Term::combine(Op::pow, base, exponent - 1);
  const Term growth = (base.equals(0) & (0 <= exponent)).choose(0, p.result() * base.apply(Op::log));
  give_both(p, exponent.equals(0).choose(0, p.gradient * slope), p.gradient * growth);
}

void angle(Pullback& p) {
  const Term y = p.operand(0);
  const Term x = p.operand(1);
  const Term squares = x * x + y * y;
  const Term scaled = p.gradient * squares.equals(0).choose(0, 1 / squares);
  give_both(p, scaled * x, scaled * -y);
}

void rest_of_division(Pullback& p) {
  const Op division = p.node.op == Op::remainder ? Op::floor_div : Op::trunc_div;
  give_both(p, p.gradient, -p.gradient * Term::combine(division, p.operand(0), p.operand(1)));
}

}  // namespace

void add_pointwise_rules(Rules& rules) {
  rules[Op::exp] = [](Pullback& p) { p.give(0, p.gradient * p.result()); };
  rules[Op::expm1] = [](Pullback& p) { p.give(0, p.gradient * (p.result() + 1)); };
  rules[Op::log] = [](Pullback& p) { p.give(0, p.gradient / p.operand(0)); };
  rules[Op::log2] = [](Pullback& p) { p.give(0, p.gradient / (p.operand(0) * std::numbers::ln2)); };
  rules[Op::log1p] = [](Pullback& p) { p.give(0, p.gradient / (p.operand(0) + 1)); };
  rules[Op::sqrt] = [](Pullback& p) { p.give(0, p.gradient / (p.result() * 2)); };
  rules[Op::sin] = [](Pullback& p) { p.give(0, p.gradient * p.operand(0).apply(Op::cos)); };
  rules[Op::cos] = [](Pullback& p) { p.give(0, p.gradient * -p.operand(0).apply(Op::sin)); };
  rules[Op::tanh] = [](Pullback& p) { p.give(0, p.gradient * (1 - p.result() * p.result())); };
  rules[Op::sigmoid] = [](Pullback& p) { p.give(0, p.gradient * (1 - p.result()) * p.result()); };
  rules[Op::erf] = [](Pullback& p) {
    p.give(0, p.gradient * (-p.operand(0) * p.operand(0)).apply(Op::exp) * (2 * std::numbers::inv_sqrtpi));
  };
  rules[Op::neg] = [](Pullback& p) { p.give(0, -p.gradient); };
  rules[Op::abs] = [](Pullback& p) {
    const Term x = p.operand(0);
    p.give(0, p.gradient * ((0 < x).to(x.dtype()) - (x < 0).to(x.dtype())));
  };
  rules[Op::add] = [](Pullback& p) { give_both(p, p.gradient, p.gradient); };
  rules[Op::sub] = [](Pullback& p) { give_both(p, p.gradient, -p.gradient); };
  rules[Op::mul] = [](Pullback& p) { give_both(p, p.gradient * p.operand(1), p.gradient * p.operand(0)); };
  rules[Op::div] = [](Pullback& p) {
    give_both(p, p.gradient / p.operand(1), -p.gradient * (p.result() / p.operand(1)));
  };
  rules[Op::pow] = power;
  rules[Op::atan2] = angle;
  rules[Op::remainder] = rules[Op::fmod] = rest_of_division;
  rules[Op::minimum] = rules[Op::maximum] = extreme;
  for (const Op op : {Op::floor, Op::ceil, Op::round, Op::trunc, Op::floor_div, Op::trunc_div}) rules[op] = flat;
  rules[Op::where] = [](Pullback& p) {
    p.give(1, p.operand(0).choose(p.gradient, 0));
    p.give(2, p.operand(0).choose(0, p.gradient));
  };
  rules[Op::cast] = [](Pullback& p) { p.give(0, p.gradient.to(p.operand(0).dtype())); };
  rules[Op::detach] = [](Pullback& p) { p.give(1, p.gradient); };
}

}  // namespace boxwright::autodiff
