#include "ir/formulas.h"

#include <cmath>

namespace boxwright {

Value summed(Builder& b, Value x, const Ints& axes) {
  return axes.empty() ? x : b.add(Op::reduce_sum, {x}, {{"axes", axes}});
}

Term spread(Builder& b, Value x, const Ints& axes, const Shape& shape) {
  Shape thin = shape;
  for (const int64_t axis : axes) thin[axis] = 1;
  return {b, b.expand(b.reshape(x, thin), shape)};
}

Value attention_formula(Builder& b, const Values& operands, const Attributes& attributes) {
  const Shape& query = operands[0].shape();
  const Shape& value = operands[2].shape();
  const Shape shape{query[0], query[2], query[1], value[1]};

  // There is one product for each head of keys. The queries of all the heads that it serves are its rows.
  const Expr products = query[0] * value[2];
  const Expr rows = floor_div(query[2], maximum(value[2], 1)) * query[1];
  const auto matrices = [&](size_t position, const Expr& height) {
    const Value x = operands[position];
    return b.reshape(b.permute(x, {0, 2, 1, 3}), {products, height, x.shape()[3]});
  };
  const Value dots = b.add(Op::matmul, {matrices(0, rows), b.permute(matrices(1, value[1]), {0, 2, 1})});
  Term scores = Term(b, b.reshape(dots, shape)) * attributes.expr("scale");
  if (operands.size() > 3) scores = scores + b.expand(operands[3], shape);
  if (attributes.flag("causal"))
    scores = (index_along(b, 3, shape) <= index_along(b, 2, shape)).choose(scores, -HUGE_VAL);

  // Only a bias can hide every key from a query.
  const bool may_be_blind = attributes.flag("blind_zeros") && operands.size() > 3;
  const Term blind = spread(b, b.add(Op::reduce_max, {scores}, {{"axes", Ints{3}}}), {3}, shape).equals(-HUGE_VAL);
  const Term weights =
      may_be_blind ? blind.choose(0, blind.choose(0, scores).apply(Op::softmax)) : scores.apply(Op::softmax);

  const Value blended = b.add(Op::matmul, {b.reshape(weights, {products, rows, value[1]}), matrices(2, value[1])});
  return b.permute(b.reshape(blended, {query[0], query[2], query[1], value[3]}), {0, 2, 1, 3});
}

}  // namespace boxwright
