#include "autodiff/rules.h"

namespace boxwright::autodiff {
namespace {

/// A value like the result, repeated over what was reduced.
Term unreduced(Pullback& p, Value x) { return spread(p.b, x, p.node.as<ops::Reduce>().axes, p.operand(0).shape()); }

Term total(Pullback& p, const Term& x) { return x.like(summed(p.b, x, p.node.as<ops::Reduce>().axes)); }

/// Equal extremes share the gradient evenly.
void reduced_extreme(Pullback& p) {
  const Term x = p.operand(0);
  const Term best = unreduced(p, p.result());
  const Term wins = (x.equals(best) | (x.is_nan() & best.is_nan())).to(x.dtype());
  p.give(0, unreduced(p, p.gradient / total(p, wins)) * wins);
}

/// Each factor's derivative is the product of the others, which division cannot give where a factor is zero.
void product(Pullback& p) {
  const Term x = p.operand(0);
  const Term is_zero = x.equals(0);
  const Term divisor = is_zero.choose(1, x);
  const Term others = unreduced(p, p.b.add(Op::reduce_prod, {divisor}, p.node.attributes)) / divisor;
  const Term other_zeros = unreduced(p, total(p, is_zero.to(DType::i64))) - is_zero.to(DType::i64);
  p.give(0, unreduced(p, p.gradient) * other_zeros.equals(0).choose(others, 0));
}

void softmax(Pullback& p) {
  const Term y = p.result();
  const Ints last{std::ssize(y.shape()) - 1};
  p.give(0, y * (p.gradient - spread(p.b, summed(p.b, p.gradient * y, last), last, y.shape())));
}

Value sums_from_start(Builder& b, Value x) { return b.add(Op::cumsum, {x}); }

Value sums_to_end(Builder& b, Value x) {
  const Expr& width = x.shape().back();
  const auto reversed = [&](Value rows) { return b.slice(rows, x.rank() - 1, width - 1, width, -1); };
  return reversed(sums_from_start(b, reversed(x)));
}

/// Dividing by a factor undoes it, unless it is zero. Past the first zero, no factor has an effect.
void cumprod(Pullback& p) {
  const int64_t axis = p.node.as<ops::Cumprod>().axis;
  const Term x = p.operand(0);
  const int64_t last = std::ssize(x.shape()) - 1;
  const auto along_axis = [&](const auto& sums, Value terms) {
    return x.like(p.b.move_axis(sums(p.b, p.b.move_axis(terms, axis, last)), last, axis));
  };
  const Term is_zero = x.equals(0);
  const Term zeros = along_axis(sums_from_start, is_zero.to(DType::i64));
  const Term is_first_zero = is_zero & zeros.equals(1);
  const Term without_it = x.like(p.b.add(Op::cumprod, {is_first_zero.choose(1, x)}, p.node.attributes));
  const Term before = along_axis(sums_to_end, p.gradient * p.result()) / x;
  p.give(0, zeros.equals(0).choose(before, is_first_zero.choose(along_axis(sums_to_end, p.gradient * without_it), 0)));
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules[Op::reduce_sum] = [](Pullback& p) { p.give(0, unreduced(p, p.gradient)); };
  rules[Op::reduce_max] = rules[Op::reduce_min] = reduced_extreme;
  rules[Op::reduce_prod] = product;
  rules[Op::softmax] = softmax;
  rules[Op::cumsum] = [](Pullback& p) { p.give(0, sums_to_end(p.b, p.gradient)); };
  rules[Op::cumprod] = cumprod;
}

}  // namespace boxwright::autodiff
