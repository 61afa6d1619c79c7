#include "autodiff/rules.h"

namespace boxwright::autodiff {
namespace {

/// A value like the result, repeated over what was reduced.
Term unreduced(Step& s, Value x) { return spread(s.b, x, s.attributes.integers("axes"), s.operand(0).shape()); }

Term total(Step& s, const Term& x) { return x.like(summed(s.b, x, s.attributes.integers("axes"))); }

/// Equal extremes share the gradient evenly.
void reduced_extreme(Step& s) {
  const Term x = s.operand(0);
  const Term best = unreduced(s, s.result());
  const Term wins = (x.equals(best) | (x.is_nan() & best.is_nan())).to(x.dtype());
  s.give(0, unreduced(s, s.gradient / total(s, wins)) * wins);
}

/// Each factor's derivative is the product of the others, which division cannot give where a factor is zero.
void product(Step& s) {
  const Term x = s.operand(0);
  const Term is_zero = x.equals(0);
  const Term divisor = is_zero.choose(1, x);
  const Term others = unreduced(s, s.b.add(Op::reduce_prod, {divisor}, s.attributes)) / divisor;
  const Term other_zeros = unreduced(s, total(s, is_zero.to(DType::i64))) - is_zero.to(DType::i64);
  s.give(0, unreduced(s, s.gradient) * other_zeros.equals(0).choose(others, 0));
}

void softmax(Step& s) {
  const Term y = s.result();
  const Ints last{std::ssize(y.shape()) - 1};
  s.give(0, y * (s.gradient - spread(s.b, summed(s.b, s.gradient * y, last), last, y.shape())));
}

void cumsum(Step& s) {
  const Expr& width = s.gradient.shape().back();
  const auto reversed = [&](Value x) { return s.b.slice(x, x.rank() - 1, width - 1, width, -1); };
  s.give(0, reversed(s.b.add(Op::cumsum, {reversed(s.gradient)})));
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules[Op::reduce_sum] = [](Step& s) { s.give(0, unreduced(s, s.gradient)); };
  rules[Op::reduce_max] = rules[Op::reduce_min] = reduced_extreme;
  rules[Op::reduce_prod] = product;
  rules[Op::softmax] = softmax;
  rules[Op::cumsum] = cumsum;
}

}  // namespace boxwright::autodiff
