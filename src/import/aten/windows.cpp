#include "import/aten/windows.h"

#include <algorithm>

#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {

int64_t spatial_rank(const Call& c) { return c.name()[c.name().find_first_of("123")] - '0'; }

Shape sizes_for_axes(Call& c, std::string_view name, int64_t count) {
  Shape values = c[name].numbers();
  if (values.size() == 1) values.resize(count, Expr(values[0]));
  if (values.size() != count) bad_input(c.name(), ": expected ", count, " values for ", name, ", got ", values.size());
  return values;
}

std::vector<Window> windows_of(Call& c, int64_t count) {
  const Ints kernel = c.integers("kernel_size", count);
  const Ints stride = c["stride"].list().empty() ? kernel : c.integers("stride", count);
  const Ints padding = c.integers("padding", count);
  const Ints dilation = c.has("dilation") ? c.integers("dilation", count) : Ints(count, 1);
  std::vector<Window> windows;
  for (int64_t i = 0; i < count; ++i) {
    const auto [least, most] = std::minmax({kernel[i], stride[i], dilation[i]});
    if (least < 1 || padding[i] < 0 || std::max(most, padding[i]) > kLargestSetting) {
      bad_input(c.name(), ": invalid window: kernel ", kernel, ", stride ", stride, ", padding ", padding);
    }
    windows.push_back({kernel[i], stride[i], padding[i], dilation[i]});
  }
  return windows;
}

ops::Pair each_of_two(const std::vector<Window>& windows, int64_t Window::*setting) {
  return {windows.at(0).*setting, windows.at(1).*setting};
}

Taps sliding_taps(Builder& b, const Expr& size, const Expr& outputs, const Window& window) {
  const Shape shape{outputs, window.kernel};
  const Term position =
      index_along(b, 0, shape) * window.stride + index_along(b, 1, shape) * window.dilation - window.padding;
  return {position, (0 <= position) & (position < size)};
}

Taps covering_taps(Builder& b, const Expr& size, const Expr& outputs, const Window& window) {
  const Shape shape{outputs, window.kernel};
  const Term start = index_along(b, 0, shape) + window.padding - index_along(b, 1, shape) * window.dilation;
  const Term position = start.floor_div(window.stride);
  return {position, (0 <= position) & (position < size) & (start % window.stride).equals(0)};
}

Value gather_taps(Builder& b, Value x, int64_t axis, const Term& position) {
  const Value index = position.at_least(0).at_most(x.shape()[axis] - 1);
  const Value gathered = b.add(Op::gather, {b.move_axis(x, axis, 0), index});
  return b.move_axis(b.move_axis(gathered, 1, axis + 1), 0, axis);
}

Value gather_taps(Builder& b, Value x, int64_t axis, const Taps& taps, const Expr& fill) {
  const Term gathered(b, gather_taps(b, x, axis, taps.position));
  return laid_over(b, taps.inside, axis, gathered.shape()).choose(gathered, fill);
}

Value gather_windows(Builder& b, Value x, const std::vector<Taps>& taps, const Expr& fill) {
  const int64_t lead = x.rank() - std::ssize(taps);
  for (int64_t i = 0; i < std::ssize(taps); ++i) x = gather_taps(b, x, lead + 2 * i, taps[i], fill);
  return x;
}

Ints tap_axes(Value windows, int64_t count) {
  Ints axes;
  for (int64_t axis = windows.rank() - 2 * count + 1; axis < windows.rank(); axis += 2) axes.push_back(axis);
  return axes;
}

Term laid_over(Builder& b, Value table, int64_t axis, const Shape& shape) {
  Shape thin(shape.size(), 1);
  std::ranges::copy(table.shape(), thin.begin() + axis);
  return {b, b.expand(b.reshape(table, thin), shape)};
}

Value on_images(Call& c, Op op, Value x, const Attributes& attributes) {
  if (x.rank() == 3) return c.b.select(on_images(c, op, c.b.unsqueeze(x, 0), attributes), 0, 0);
  return channels_first(c.b, c.b.add(op, {channels_last(c.b, x)}, attributes));
}

}  // namespace boxwright::import
