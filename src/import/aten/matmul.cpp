#include "import/aten/gradients.h"
#include "import/aten/products.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// a[..., m, k] x b[..., k, n], with the same leading sizes.
Value batched_product(Call& c, Value a, Value b) {
  const Shape lead = part(a.shape(), 0, a.rank() - 2);
  const Expr batch = element_count(lead);
  const Expr m = a.shape()[a.rank() - 2];
  const Expr k = a.shape().back();
  const Expr n = b.shape().back();
  if (computes_in_float32(a.dtype())) {
    const Value product = c.b.add(Op::matmul, {c.b.reshape(a, {batch, m, k}), c.b.reshape(b, {batch, k, n})});
    return c.b.reshape(product, joined(lead, {m, n}));
  }
  const Shape all = joined(lead, {m, k, n});
  const Value terms =
      c.b.add(Op::mul, {c.b.expand(c.b.unsqueeze(a, a.rank()), all), c.b.expand(c.b.unsqueeze(b, b.rank() - 2), all)});
  return c.b.add(Op::reduce_sum, {terms}, ops::Reduce{{a.rank() - 1}});
}

Value plus(Call& c, Value x, Value addend) {
  if (addend.dtype() != x.dtype()) bad_input(c.name(), ": expected ", x.dtype(), " to add, got ", addend.dtype());
  return c.b.add(Op::add, {x, c.broadcast_to(addend, x.shape())});
}

Value linear(Call& c) {
  const Value weight = c["weight"].tensor();
  c.require_rank(weight, 1, 2, "the weight");
  const Value y = matrix_product(c, c.self(), weight.rank() == 2 ? transposed(c.b, weight) : weight);
  return c.has("bias") ? plus(c, y, c["bias"].tensor()) : y;
}

Value add_product(Call& c) {
  const auto scaled = [&](Value x, const char* by) {
    return c.real(by) == 1 ? x : c.with_number(Op::mul, x, c[by].number());
  };
  const Value y = scaled(matrix_product(c, c.at(1).tensor(), c.at(2).tensor()), "alpha");
  return c.real("beta") == 0 ? Value(with_zero_gradient(c, y, c.self())) : plus(c, y, scaled(c.self(), "beta"));
}

}  // namespace

Value transposed(Builder& b, Value x) { return b.move_axis(x, x.rank() - 1, x.rank() - 2); }

Values broadcast_leading(Call& c, Values values, int64_t kept) {
  Values leading;
  for (const Value x : values) leading.push_back(c.b.full(part(x.shape(), 0, x.rank() - kept), 0, x.dtype()));
  const Shape lead = c.broadcast(leading)[0].shape();
  for (Value& x : values) x = c.broadcast_to(x, joined(lead, tail(x.shape(), x.rank() - kept)));
  return values;
}

Value matrix_product(Call& c, Value a, Value b) {
  c.require_rank(a, 1, 64, "each operand");
  c.require_rank(b, 1, 64, "each operand");
  if (a.dtype() != b.dtype())
    bad_input(c.name(), ": expected operands of one dtype, got ", a.dtype(), " and ", b.dtype());
  if (a.dtype() == DType::boolean) bad_input(c.name(), ": is not defined on bool tensors");
  if (b.rank() == 1) return c.b.select(matrix_product(c, a, c.b.unsqueeze(b, 1)), a.rank() - 1, 0);
  if (a.rank() == 1) return c.b.select(matrix_product(c, c.b.unsqueeze(a, 0), b), b.rank() - 2, 0);

  a = c.with_size(a, a.rank() - 1, b.shape()[b.rank() - 2], "features in the last dimension of the input");
  if (b.rank() == 2 && computes_in_float32(a.dtype())) {
    return c.b.add(Op::linear, {a, transposed(c.b, b), c.b.full({b.shape()[1]}, 0, a.dtype())});
  }
  const Values both = broadcast_leading(c, {a, b}, 2);
  return batched_product(c, both[0], both[1]);
}

Value linear_layer(Call& c, Value x, Value weight, Value bias) {
  c.require_rank(weight, 2, 2, "the weight");
  return plus(c, matrix_product(c, x, transposed(c.b, weight)), bias);
}

void add_matmul_rules(Rules& rules) {
  rules.add({"matmul", "mm", "bmm", "mv", "dot"},
            [](Call& c) { return matrix_product(c, c.self(), c.at(1).tensor()); });
  rules.add({"linear"}, linear);
  rules.add({"addmm", "baddbmm"}, add_product);
  add_attention_rules(rules);
}

}  // namespace boxwright::import
