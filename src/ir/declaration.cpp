#include "ir/declaration.h"

#include <algorithm>

namespace boxwright::ops {

void expect(Value value, DType dtype, const Shape& shape) {
  ensure(value.dtype() == dtype && value.shape() == shape, "expected ", Type{dtype, shape}, ", got ", value.type());
}

void expect_floats(Value value, const Shape& shape) {
  ensure(is_float(value.dtype()), "expected floats, got ", value.type());
  expect(value, value.dtype(), shape);
}

void expect_axis(Value value, int64_t axis) {
  ensure(axis >= 0 && axis < value.rank(), "no axis ", axis, " in ", value.type());
}

const Shape& shape_of_rank(Value value, int64_t rank) {
  ensure(value.rank() == rank, "expected ", rank, " axes, got ", value.type());
  return value.shape();
}

const Expr& last_size(Value value) {
  ensure(value.rank() > 0, "expected at least one axis");
  return value.shape().back();
}

Types shaped_like(Value model, Shape shape) { return {{model.dtype(), std::move(shape)}}; }

void Preconditions::require_integer(const Expr& e) {
  require_known(e->type == ExprType::integer, "a size or a position is not an integer");
}

void Preconditions::require_divisor(const Expr& divisor, const Expr& whole, const char* otherwise) {
  require(equal(floor_div(whole, maximum(divisor, 1)) * divisor, whole), otherwise);
}

void Preconditions::require_inside(const Expr& start, int64_t step, const Expr& count, const Expr& whole) {
  require_known(step != 0 && step >= -kMostElements && step <= kMostElements, "a step is zero or too long");
  require_integer(start);
  const Expr last = start + (count - 1) * step;
  const Expr fits = both(less_equal(0, step > 0 ? start : last), less_equal(step > 0 ? last : start, whole - 1));
  require(either(less_equal(count, 0), fits), "a slice reaches outside its tensor");
}

void Preconditions::require_range(const char* name, const Pair& setting, int64_t least, int64_t most) {
  if (std::ranges::min(setting) < least || std::ranges::max(setting) > most) {
    bad_input("'", name, "' must be two integers from ", least, " to ", most, ", but is ",
              Ints{setting[0], setting[1]});
  }
}

}  // namespace boxwright::ops
