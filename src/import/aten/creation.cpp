// New tensors, copies and casts.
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
Value linspace(Call& c) {
  const DType dtype = c.dtype_or(c.default_float());
  if (!is_float(dtype)) unsupported("linspace: only floating-point results are supported");
  const Expr steps = c.checked_shape(c["steps"])[0];
  const Value start = c.b.full({steps}, c["start"].number(), dtype);
  const Value end = c.b.full({steps}, c["end"].number(), dtype);
  const Value step = c.with_number(Op::div, c.b.add(Op::sub, {end, start}), maximum(steps - 1, 1));
  const Value index = c.b.iota(steps);
  const auto from = [&](Value origin, Value offset) {
    return c.b.add(Op::add, {origin, c.b.add(Op::mul, {step, c.b.cast(offset, dtype)})});
  };
  const Value first_half = c.with_number(Op::lt, index, maximum(floor_div(steps, 2), 1));
  return c.b.add(Op::where, {first_half, from(start, index), from(end, c.with_number(Op::sub, index, steps - 1))});
}

/// column - row, over the last two axes of `shape`.
Value diagonal_offsets(Call& c, const Shape& shape) {
  const int64_t last = std::ssize(shape) - 1;
  const auto index = [&](int64_t axis) { return c.b.along(c.b.iota(shape[axis]), axis, shape); };
  return c.b.add(Op::sub, {index(last), index(last - 1)});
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

Value converted(Call& c) {
  return c.b.cast(c.self(), c.has("other") ? c["other"].tensor().dtype() : c.dtype_or(c.self().dtype()));
}

}  // namespace

void add_creation_rules(Rules& rules) {
  rules.add({"empty", "zeros", "ones", "full"},
            [](Call& c) { return filled(c, c.checked_shape(c["size"]), c.common_dtype({c["fill_value"]})); });
  rules.add({"new_empty", "new_zeros", "new_ones", "new_full"},
            [](Call& c) { return filled(c, c.checked_shape(c["size"]), c.self().dtype()); });
  rules.add({"empty_like", "zeros_like", "ones_like", "full_like", "zero"},
            [](Call& c) { return filled(c, c.self().shape(), c.self().dtype()); });
  rules.add({"scalar_tensor"}, [](Call& c) { return c.stored(c.at(0), c.dtype_or(c.default_float())); });
  rules.add({"arange"}, arange);
  rules.add({"linspace"}, linspace);
  rules.add({"eye"}, eye);
  rules.add({"tril", "triu"}, triangle);

  rules.add({"fill", "copy"},
            [](Call& c) { return c.broadcast_to(c.stored(c.at(1), c.self().dtype()), c.self().shape()); });
  rules.add({"clone", "_to_copy"}, converted);
  rules.add({"to", "type_as"}, converted, Aliasing::convert);
}

}  // namespace boxwright::import
