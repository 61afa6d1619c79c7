#include <cmath>

#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Value transposed(Builder& b, Value x) { return b.move_axis(x, x.rank() - 1, x.rank() - 2); }

/// a[..., m, k] x b[..., k, n], with the same leading sizes.
Value batched_product(Call& c, Value a, Value b) {
  const Shape lead = part(a.shape(), 0, a.rank() - 2);
  const Expr batch = element_count(lead);
  const Expr m = a.shape()[a.rank() - 2];
  const Expr k = a.shape().back();
  const Expr n = b.shape().back();
  if (a.dtype() == DType::f32) {
    const Value product = c.b.add(Op::matmul, {c.b.reshape(a, {batch, m, k}), c.b.reshape(b, {batch, k, n})});
    return c.b.reshape(product, joined(lead, {m, n}));
  }
  const Shape all = joined(lead, {m, k, n});
  const Value terms =
      c.b.add(Op::mul, {c.b.expand(c.b.unsqueeze(a, a.rank()), all), c.b.expand(c.b.unsqueeze(b, b.rank() - 2), all)});
  return c.b.add(Op::reduce_sum, {terms}, {{"axes", Ints{a.rank() - 1}}});
}

Value product(Call& c, Value a, Value b) {
  c.require_rank(a, 1, 64, "each operand");
  c.require_rank(b, 1, 64, "each operand");
  if (a.dtype() != b.dtype())
    bad_input(c.name(), ": expected operands of one dtype, got ", a.dtype(), " and ", b.dtype());
  if (b.rank() == 1) return c.b.select(product(c, a, c.b.unsqueeze(b, 1)), a.rank() - 1, 0);
  if (a.rank() == 1) return c.b.select(product(c, c.b.unsqueeze(a, 0), b), b.rank() - 2, 0);

  a = c.with_size(a, a.rank() - 1, b.shape()[b.rank() - 2], "features in the last dimension of the input");
  if (b.rank() == 2 && a.dtype() == DType::f32) {
    return c.b.add(Op::linear, {a, transposed(c.b, b), c.b.full({b.shape()[1]}, 0, a.dtype())});
  }
  const auto leading = [&](Value x) { return c.b.full(part(x.shape(), 0, x.rank() - 2), 0, x.dtype()); };
  const Shape lead = c.broadcast({leading(a), leading(b)})[0].shape();
  const auto stretched = [&](Value x) { return c.broadcast_to(x, joined(lead, tail(x.shape(), x.rank() - 2))); };
  return batched_product(c, stretched(a), stretched(b));
}

Value plus(Call& c, Value x, Value addend) {
  if (addend.dtype() != x.dtype()) bad_input(c.name(), ": expected ", x.dtype(), " to add, got ", addend.dtype());
  return c.b.add(Op::add, {x, c.broadcast_to(addend, x.shape())});
}

Value linear(Call& c) {
  const Value weight = c["weight"].tensor();
  c.require_rank(weight, 1, 2, "the weight");
  const Value y = product(c, c.self(), weight.rank() == 2 ? transposed(c.b, weight) : weight);
  return c.has("bias") ? plus(c, y, c["bias"].tensor()) : y;
}

Value add_product(Call& c) {
  const auto scaled = [&](Value x, const char* by) {
    return c.real(by) == 1 ? x : c.with_number(Op::mul, x, c[by].number());
  };
  const Value y = scaled(product(c, c.at(1).tensor(), c.at(2).tensor()), "alpha");
  return c.real("beta") == 0 ? y : plus(c, y, scaled(c.self(), "beta"));
}

Value attention(Call& c) {
  if (c.real("dropout_p") > 0 || c.flag("enable_gqa"))
    unsupported(c.name(), ": dropout and enable_gqa are not supported");
  const Value query = c.self();
  for (size_t i = 0; i < 3; ++i) c.require_rank(c.at(i).tensor(), 2, 64, "the query, key and value");
  const Expr scale = c.has("scale")
                         ? c["scale"].number()
                         : apply_op(ExprOp::real_div, {1, apply_op(ExprOp::real_sqrt, {query.shape().back()})});
  Value scores = c.with_number(Op::mul, product(c, query, transposed(c.b, c["key"].tensor())), scale);
  const Shape shape = scores.shape();
  const int64_t last = scores.rank() - 1;
  const Value excluded = c.b.full_like(scores, Expr::real(-HUGE_VAL));
  if (c.flag("is_causal")) {
    const auto index = [&](int64_t axis) { return c.b.along(c.b.iota(shape[axis]), axis, shape); };
    scores = c.b.add(Op::where, {c.b.add(Op::le, {index(last), index(last - 1)}), scores, excluded});
  }
  if (!c.has("attn_mask")) return product(c, softmax(c, scores, last), c["value"].tensor());

  const Value mask = c.broadcast_to(c["attn_mask"].tensor(), shape);
  scores = mask.dtype() == DType::boolean ? c.b.add(Op::where, {mask, scores, excluded}) : plus(c, scores, mask);
  // A query that may see no key gives zeros, not NaN.
  const Value peak = c.b.expand(reduce_keeping(c.b, Op::reduce_max, scores, {last}), shape);
  const Value blind = c.b.add(Op::eq, {peak, excluded});
  const Value weights = c.b.add(Op::where, {blind, c.b.full_like(scores, 0), softmax(c, scores, last)});
  return product(c, weights, c["value"].tensor());
}

}  // namespace

void add_matmul_rules(Rules& rules) {
  rules.add({"matmul", "mm", "bmm", "mv", "dot"}, [](Call& c) { return product(c, c.self(), c.at(1).tensor()); });
  rules.add({"linear"}, linear);
  rules.add({"addmm", "baddbmm"}, add_product);
  rules.add({"scaled_dot_product_attention"}, attention, Aliasing::strided);
}

}  // namespace boxwright::import
