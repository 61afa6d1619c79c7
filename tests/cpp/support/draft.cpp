#include "support/draft.h"

#include <cmath>

#include "ir/half.h"

namespace boxwright::testing {

Expr Draft::size(int64_t low, int64_t high) {
  const int64_t value = random.integer(low, high);
  return one_in(3) ? sizes_.emplace(Expr::size_symbol(std::ssize(sizes_)), value).first->first : Expr(value);
}

Shape Draft::shape(int64_t fewest_axes, int64_t most_axes) {
  Shape shape(random.integer(fewest_axes, most_axes));
  for (Expr& side : shape) side = one_in(20) ? size(0, 0) : one_in(5) ? size(1, 1) : size(2, 6);
  return shape;
}

int64_t Draft::value_of(const Expr& size) const {
  return substitute(size, [&](const Expr& symbol) { return Expr(sizes_.at(symbol)); }).as_int().value();
}

Tensor Draft::tensor(const Shape& shape, DType dtype) {
  Ints sizes;
  for (const Expr& size : shape) sizes.push_back(value_of(size));
  Tensor tensor = Tensor::allocate(dtype, sizes);
  for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    const float value = static_cast<float>(random.integer(-16, 16)) / 8;
    if (dtype == DType::f32) static_cast<float*>(tensor.data)[i] = value;
    if (dtype == DType::f16) static_cast<uint16_t*>(tensor.data)[i] = to_float16(value);
    if (dtype == DType::bf16) static_cast<uint16_t*>(tensor.data)[i] = to_bfloat16(value);
  }
  return tensor;
}

Value Draft::input(const Shape& shape, DType dtype) {
  // An input's own sizes are constants and symbols.
  Shape sizes = shape;
  for (Expr& size : sizes) size = size.is_symbol() ? size : Expr(value_of(size));
  inputs.push_back(tensor(shape, dtype));
  const Value x = add(Op::input, {}, ops::Input{{std::ssize(inputs) - 1, dtype, sizes}});
  return sizes == shape ? x : add(Op::reshape, {x}, ops::Reshape{shape});
}

Value Draft::parameter(const Shape& shape, DType dtype) {
  parameters.push_back({tensor(shape, dtype)});
  return add(Op::parameter, {}, ops::Parameter{{std::ssize(parameters) - 1, dtype, shape}});
}

Value Draft::rough_input(const Shape& shape) {
  const Value x = input(shape);
  for (float& value : std::span(static_cast<float*>(inputs.back().data), inputs.back().element_count())) {
    if (one_in(12)) value = random.pick({NAN, INFINITY, -INFINITY});
  }
  return x;
}

Value Draft::positions(const Shape& shape, const Expr& size) {
  const Value x = input(shape, DType::i64);
  for (int64_t& value : std::span(static_cast<int64_t*>(inputs.back().data), inputs.back().element_count())) {
    value = random.integer(-value_of(size), value_of(size) - 1);
  }
  return x;
}

Value Draft::shared(Value x) {
  if (one_in(6)) graph.outputs.push_back(x);
  return x;
}

Value Draft::any_reshape(Value x) {
  Shape shape;
  for (const Expr& size : x.shape()) {
    const int64_t known = size.as_int().value_or(0);
    if (one_in(6)) shape.emplace_back(1);
    if (known > 2 && known % 2 == 0 && random.coin()) {
      shape = joined(shape, random.coin() ? Shape{2, known / 2} : Shape{known / 2, 2});
    } else if (!shape.empty() && one_in(4)) {
      shape.back() = shape.back() * size;
    } else if (size != 1 || shape.empty() || random.coin()) {
      shape.push_back(size);
    }
  }
  return add(Op::reshape, {x}, ops::Reshape{shape});
}

Ints Draft::order(int64_t rank) {
  Ints order = axis_range(0, rank);
  while (rank > 1 && order == axis_range(0, rank)) {
    for (int64_t i = 1; i < rank; ++i) std::swap(order[i], order[random.integer(0, i)]);
  }
  return order;
}

Value Draft::any_permute(Value x) { return add(Op::permute, {x}, ops::Permute{order(x.rank())}); }

Value Draft::any_expand(Value x) {
  Shape shape = x.shape();
  for (Expr& size : shape) size = size == 1 && random.coin() ? Expr(random.integer(2, 3)) : size;
  return add(Op::expand, {x}, ops::Expand{shape});
}

Draft::Stretch Draft::stretch(const Expr& whole, int64_t step) {
  const int64_t length = value_of(whole);
  if (length == 0) return {0, whole, step};
  const int64_t start = random.integer(0, length - 1);
  const int64_t count = random.integer(one_in(8) ? 0 : 1, (step > 0 ? length - 1 - start : start) / std::abs(step) + 1);
  const auto in_any_form = [&](int64_t value) { return one_in(3) ? whole - (length - value) : Expr(value); };
  return {in_any_form(start), in_any_form(count), step};
}

Value Draft::any_slice(Value x, int64_t axis) {
  const auto [start, size, step] = stretch(x.shape()[axis], random.pick({1, 1, 1, 2, -1, -2}));
  return add(Op::slice, {x}, ops::Slice{axis, start, step, size});
}

Value Draft::any_view(Value x) {
  switch (random.integer(0, 3)) {
    case 0:
      return any_reshape(x);
    case 1:
      return any_permute(x);
    case 2:
      return any_expand(x);
    default:
      return any_slice(x, axis_of(x));
  }
}

Value Draft::any_overwrite(Value x, int64_t axis) {
  Shape starts(x.rank(), 0);
  Shape sizes = x.shape();
  Ints steps(x.rank(), 1);
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i != axis && !one_in(8)) continue;
    const Stretch part = stretch(sizes[i], random.pick({1, 1, 1, 1, 2, -1}));
    starts[i] = part.start;
    sizes[i] = part.size;
    steps[i] = part.step;
  }
  return add(Op::overwrite, {x, input(sizes)}, ops::Overwrite{starts, steps});
}

ops::ConvGeometry Draft::window(int64_t kernel) {
  const auto mostly = [&](int64_t usual, int64_t other) {
    return ops::Pair{one_in(8) ? other : usual, one_in(8) ? other : usual};
  };
  return {.stride = mostly(1, 2), .padding = mostly(kernel / 2, 2), .dilation = mostly(1, 2)};
}

Value Draft::conv(Value x, int64_t channels, int64_t kernel, const ops::ConvGeometry& window) {
  return add(Op::conv, {x, parameter({channels, x.shape()[3], kernel, kernel}), parameter({channels})},
             ops::Conv{window});
}

Value Draft::linear(Value x, int64_t channels) {
  return add(Op::linear, {x, parameter({channels, x.shape().back()}), parameter({channels})});
}

}  // namespace boxwright::testing
