#include "ir/builder.h"

#include <algorithm>

#include "ir/ops.h"

namespace boxwright {

Value Builder::add(Op op, Values operands, Attributes attributes) {
  return graph.add(op, std::move(operands), std::move(attributes), origin).result();
}

Value Builder::scalar(const Expr& value, DType dtype) {
  return add(Op::scalar, {}, ops::Scalar{dtype, convert(value, scalar_type(dtype))});
}

Value Builder::full(const Shape& shape, const Expr& value, DType dtype) { return expand(scalar(value, dtype), shape); }

Value Builder::iota(const Expr& size) { return add(Op::iota, {}, ops::Iota{size}); }

Value Builder::cast(Value x, DType dtype) { return x.dtype() == dtype ? x : add(Op::cast, {x}, ops::Cast{dtype}); }

Value Builder::reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.is(Op::reshape)) return reshape(x->operands[0], shape);
  return add(Op::reshape, {x}, ops::Reshape{shape});
}

Value Builder::permute(Value x, const Ints& order) {
  if (order == axis_range(0, x.rank())) return x;
  if (x.is(Op::permute)) return permute(x->operands[0], permuted(x->as<ops::Permute>().order, order));
  return add(Op::permute, {x}, ops::Permute{order});
}

Value Builder::expand(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.is(Op::expand)) return expand(x->operands[0], shape);
  x = reshape(x, joined(Shape(std::max<int64_t>(std::ssize(shape) - x.rank(), 0), 1), x.shape()));
  return x.shape() == shape ? x : add(Op::expand, {x}, ops::Expand{shape});
}

Value Builder::slice(Value x, int64_t axis, const Expr& start, const Expr& size, int64_t step) {
  if (start == 0 && step == 1 && size == x.shape()[axis]) return x;
  return add(Op::slice, {x}, ops::Slice{axis, start, step, size});
}

Value Builder::concat(const Values& pieces, int64_t axis) {
  return pieces.size() == 1 ? pieces[0] : add(Op::concat, pieces, ops::Concat{axis});
}

Value Builder::unsqueeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value Builder::select(Value x, int64_t axis, const Expr& index) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return reshape(slice(x, axis, index, 1), shape);
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  Ints order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Value Builder::along(Value x, int64_t axis, const Shape& shape) {
  Shape thin(shape.size(), 1);
  thin[axis] = x.shape()[0];
  return expand(reshape(x, thin), shape);
}

}  // namespace boxwright
