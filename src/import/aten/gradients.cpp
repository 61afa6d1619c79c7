#include "import/aten/gradients.h"

namespace boxwright::import {
namespace {

bool has_gradient(const Call& c, Value x) { return c.differentiable() && is_float(x.dtype()); }

}  // namespace

Term gated(Call& c, Value x, Value open) {
  return {c.b, has_gradient(c, x) ? c.detached(x, Term(c.b, open).choose(Term(c.b, x), 0)) : x};
}

Term with_zero_gradient(Call& c, Value value, Value x) {
  if (!has_gradient(c, value) || !is_float(x.dtype())) return {c.b, value};
  const Value closed = gated(c, x, c.b.full(x.shape(), 0, DType::boolean));
  const Value nothing = c.b.add(Op::reduce_sum, {closed}, ops::Reduce{axis_range(0, x.rank())});
  return {c.b, c.detached(value, Term(c.b, value) + c.b.expand(c.carried_as(nothing, value.dtype()), value.shape()))};
}

Term with_slopes(Call& c, Value value, std::initializer_list<Slope> slopes) {
  if (!has_gradient(c, value)) return {c.b, value};
  Term tangent(c.b, c.b.full_like(value, 0));
  for (const auto& [operand, slope] : slopes) tangent = tangent + Term(c.b, operand) * c.detached(slope);
  return {c.b, c.detached(value, tangent)};
}

Value sent_to_index(Call& c, Value value, Value x, int64_t axis, Value index) {
  if (!has_gradient(c, x) || x.rank() == 0) return value;
  Values operands{x};
  for (int64_t i = 0; i < x.rank(); ++i)
    operands.push_back(i == axis ? index : Value(index_along(c.b, i, index.shape())));
  return c.detached(value, c.b.add(Op::gather, operands));
}

}  // namespace boxwright::import
