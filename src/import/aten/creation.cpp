// New tensors, copies and casts.
#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// What a factory fills with. An "empty" tensor is zero, so that results repeat.
Value filled(Call& c, const Shape& shape, DType otherwise) {
  const Argument implied{Expr(c.name().find("ones") != std::string::npos ? 1 : 0)};
  return c.b.expand(c.stored(c.has("fill_value") ? c["fill_value"] : implied, c.dtype_or(otherwise)), shape);
}

Value arange(Call& c) {
  const Argument start = c.has("start") ? c["start"] : Argument{Expr(0)};
  const Argument step = c.has("step") ? c["step"] : Argument{Expr(1)};
  const DType natural = c.common_dtype({start, c["end"], step});
  const DType dtype = c.dtype_or(natural);
  const Expr span = c["end"].number() - start.number();
  const Expr& stride = step.number();
  c.require(negation(equal(stride, 0)), "the step must not be zero");
  c.require(select(less(stride, 0), less_equal(span, 0), less_equal(0, span)), "a step of {} cannot go from {} to {}",
            {stride, start.number(), c["end"].number()});
  if (is_float(natural) && !is_float(dtype)) unsupported("arange: float bounds with an integer dtype");

  const Expr count =
      !is_float(natural)
          ? floor_div(span + stride - select(less(stride, 0), -1, 1), stride)
          : convert(apply_op(ExprOp::real_ceil, {apply_op(ExprOp::real_div, {span, stride})}), ExprType::integer);
  Value x = c.b.cast(c.b.iota(count), is_float(natural) ? DType::f64 : DType::i64);
  if (stride != 1) x = c.with_number(Op::mul, x, stride);
  if (start.number() != 0) x = c.with_number(Op::add, x, start.number());
  return c.b.cast(x, dtype);
}

/// Each half counts from its own end, so that both ends are exact.
Term linspace(Call& c) {
  const DType dtype = c.dtype_or(c.default_float());
  const DType precision = computes_in_float32(dtype) ? DType::f32 : DType::f64;
  const Expr steps = c.checked_shape(c["steps"])[0];
  const auto end_at = [&](const Argument& end) {
    if (end.is_tensor()) c.require_rank(end.tensor(), 0, 0, "each end");
    return Term(c.b, c.b.expand(c.detached(c.stored(end, dtype)), {steps})).to(precision);
  };
  const Term start = end_at(c["start"]);
  const Term end = end_at(c["end"]);
  const Term step = (end - start) / maximum(steps - 1, 1);
  const Term index(c.b, c.b.iota(steps));
  const Term first_half = index < maximum(floor_div(steps, 2), 1);
  return first_half.choose(start + step * index.to(precision), end + step * (index - (steps - 1)).to(precision))
      .to(dtype);
}

/// column - row, over the last two axes of `shape`.
Value diagonal_offsets(Call& c, const Shape& shape) {
  const int64_t last = std::ssize(shape) - 1;
  return index_along(c.b, last, shape) - index_along(c.b, last - 1, shape);
}

Value eye(Call& c) {
  const Shape shape = c.checked_shape({Argument::List{c["n"], c.has("m") ? c["m"] : c["n"]}});
  return c.b.cast(c.with_number(Op::eq, diagonal_offsets(c, shape), 0), c.dtype_or(c.default_float()));
}

Value triangle(Call& c) {
  const Value x = c.self();
  c.require_rank(x, 2, 64, "the tensor");
  Values order{diagonal_offsets(c, x.shape()), c.b.full(x.shape(), c["diagonal"].number(), DType::i64)};
  if (c.name() == "triu") std::swap(order[0], order[1]);
  return c.b.add(Op::where, {c.b.add(Op::le, order), x, c.b.full_like(x, 0)});
}

Value triangle_indices(Call& c) {
  const Shape shape = c.checked_shape({Argument::List{c["row"], c["col"]}});
  const Term offsets(c.b, diagonal_offsets(c, shape));
  const Expr& limit = c["offset"].number();
  const Term places(
      c.b, c.b.unsqueeze(c.true_positions(c.name() == "tril_indices" ? offsets <= limit : limit <= offsets), 0));
  const Expr width = maximum(shape[1], 1);
  return c.b.cast(c.b.concat({places.floor_div(width), places % width}, 0), c.dtype_or(DType::i64));
}

/// What is replaced gets a gradient of zeros. A slice has that already, from being written back.
Value replacing_self(Call& c, Value contents) {
  Value old = c.self();
  while (old.is(Op::reshape) || old.is(Op::permute)) old = old->operands[0];
  return old.is(Op::slice) ? contents : with_zero_gradient(c, contents, c.self());
}

Value converted(Call& c) {
  return c.b.cast(c.self(), c.has("other") ? c["other"].tensor().dtype() : c.dtype_or(c.self().dtype()));
}

}  // namespace

void add_creation_rules(Rules& rules) {
  rules.add({"empty", "zeros", "ones", "full"},
            [](Call& c) { return filled(c, c.checked_shape(c["size"]), c.common_dtype({c["fill_value"]})); });
  rules.add({"new_empty", "new_zeros", "new_ones", "new_full"},
            [](Call& c) { return filled(c, c.checked_shape(c["size"]), c.self().dtype()); });
  rules.add({"empty_like", "zeros_like", "ones_like", "full_like"},
            [](Call& c) { return filled(c, c.self().shape(), c.self().dtype()); });
  rules.add({"zero"}, [](Call& c) { return replacing_self(c, c.b.full_like(c.self(), 0)); });
  rules.add(
      {"empty_strided", "new_empty_strided"},
      [](Call& c) {
        return filled(c, c.checked_shape(c["size"]), c.has("self") ? c.self().dtype() : c.default_float());
      },
      Aliasing::strided);
  rules.add({"scalar_tensor"}, [](Call& c) { return c.stored(c.at(0), c.dtype_or(c.default_float())); });
  rules.add({"arange"}, arange);
  rules.add({"linspace"}, linspace);
  rules.add({"eye"}, eye);
  rules.add({"tril", "triu"}, triangle);
  rules.add({"tril_indices", "triu_indices"}, triangle_indices);

  rules.add({"fill", "copy"}, [](Call& c) {
    return replacing_self(c, c.broadcast_to(c.stored(c.at(1), c.self().dtype()), c.self().shape()));
  });
  rules.add({"clone", "_to_copy"}, converted);
  rules.add({"to", "type_as"}, converted, Aliasing::convert);
}

}  // namespace boxwright::import
