// Convolution. The kernels are for float32 images: one axis is an image one pixel high, and a third axis moves into the
// batch and the channels. Other dtypes are gathers and sums.
#include <algorithm>

#include "import/aten/windows.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

struct Convolution {
  Value x;  // With a batch.
  Value weight;
  Value bias;
  int64_t groups = 1;
  bool transposed = false;
  std::vector<Window> windows;
  Ints extra;  // After each axis: the output padding, or the odd part of "same" padding.

  Expr output_size(int64_t axis) const {
    const Window& w = windows[axis];
    const Expr& size = x.shape()[2 + axis];
    return transposed ? (size - 1) * w.stride - 2 * w.padding + w.reach() + extra[axis] : w.count(size + extra[axis]);
  }

  Taps taps(Builder& b, int64_t axis) const {
    return (transposed ? covering_taps : sliding_taps)(b, x.shape()[2 + axis], output_size(axis), windows[axis]);
  }
};

Ints per_axis(Call& c, std::string_view name, int64_t spatial, int64_t least) {
  Ints values = c.integers(name, spatial);
  if (std::ranges::min(values) < least || std::ranges::max(values) > kLargestSetting) {
    bad_input(c.name(), ": ", name, " cannot be ", values);
  }
  return values;
}

void read_windows(Call& c, Convolution& conv) {
  const int64_t spatial = conv.weight.rank() - 2;
  const Ints stride = per_axis(c, "stride", spatial, 1);
  const Ints dilation = per_axis(c, "dilation", spatial, 1);
  const Ints padding = c["padding"].is_text() ? Ints(spatial, 0) : per_axis(c, "padding", spatial, 0);
  conv.extra = conv.transposed ? per_axis(c, "output_padding", spatial, 0) : Ints(spatial, 0);
  for (int64_t i = 0; i < spatial; ++i) {
    Window window{c.integer({conv.weight.shape()[2 + i]}), stride[i], padding[i], dilation[i]};
    if (c["padding"].is_text() && c["padding"].text() == "same") {
      if (window.stride != 1) bad_input(c.name(), ": padding 'same' needs a stride of 1, got ", stride);
      window.padding = (window.reach() - 1) / 2;
      conv.extra[i] = (window.reach() - 1) % 2;
    }
    conv.windows.push_back(window);
    c.require(both(less(0, conv.x.shape()[2 + i]), less(0, conv.output_size(i))),
              "a side of {} is too small for a kernel of {}", {conv.x.shape()[2 + i], window.kernel});
  }
}

Value on_plane(Call& c, const Convolution& conv) {
  Value x = channels_last(c.b, conv.x);
  const ops::ConvGeometry geometry{each_of_two(conv.windows, &Window::stride),
                                   each_of_two(conv.windows, &Window::padding),
                                   each_of_two(conv.windows, &Window::dilation), conv.groups};
  if (conv.transposed) {
    const ops::ConvTranspose attributes{geometry, ops::pair_of(conv.extra)};
    return channels_first(c.b, c.b.add(Op::conv_transpose, {x, conv.weight, conv.bias}, attributes));
  }
  if (conv.extra != Ints{0, 0}) x = pad_with(c, x, Shape(4, 0), {0, conv.extra[0], conv.extra[1], 0}, 0);
  return channels_first(c.b, c.b.add(Op::conv, {x, conv.weight, conv.bias}, ops::Conv{geometry}));
}

Value on_line(Call& c, Convolution conv) {
  conv.x = c.b.unsqueeze(conv.x, 2);
  conv.weight = c.b.unsqueeze(conv.weight, 2);
  conv.windows.insert(conv.windows.begin(), Window{});
  conv.extra.insert(conv.extra.begin(), 0);
  return c.b.select(on_plane(c, conv), 2, 0);
}

/// Each output slice is an image, whose channels are those of all the slices that it reads.
Value on_volume(Call& c, Convolution conv) {
  const Value slices = c.b.permute(gather_taps(c.b, conv.x, 2, conv.taps(c.b, 0), 0), {0, 2, 4, 5, 1, 3});
  const Shape& s = slices.shape();
  conv.x = channels_first(c.b, c.b.reshape(slices, {s[0] * s[1], s[2], s[3], s[4] * s[5]}));
  const Shape& w = conv.weight.shape();
  conv.weight = conv.transposed ? c.b.reshape(c.b.move_axis(conv.weight, 2, 1), {w[0] * w[2], w[1], w[3], w[4]})
                                : c.b.reshape(conv.weight, {w[0], w[1] * w[2], w[3], w[4]});
  conv.windows = tail(conv.windows, 1);
  conv.extra = tail(conv.extra, 1);
  const Value y = channels_last(c.b, on_plane(c, conv));
  return channels_first(c.b, c.b.reshape(y, joined({s[0], s[1]}, tail(y.shape(), 1))));
}

Value as_sums(Call& c, const Convolution& conv) {
  const Expr outputs = conv.bias.shape()[0];
  const Shape channels{conv.groups, floor_div(outputs, conv.groups), floor_div(conv.x.shape()[1], conv.groups)};
  std::vector<Taps> taps;
  Shape kernel;
  for (int64_t i = 0; i < std::ssize(conv.windows); ++i) {
    taps.push_back(conv.taps(c.b, i));
    kernel = joined(kernel, {1, conv.windows[i].kernel});
  }
  const Value windows = gather_windows(c.b, conv.x, taps, 0);
  const Expr& batch = conv.x.shape()[0];
  const Shape all = joined(joined({batch}, channels), tail(windows.shape(), 2));
  const Value x = c.b.reshape(windows, joined({batch, channels[0], 1, channels[2]}, tail(windows.shape(), 2)));
  const Value weight =
      conv.transposed
          ? c.b.move_axis(c.b.reshape(conv.weight, joined({channels[0], channels[2], channels[1]}, kernel)), 2, 1)
          : c.b.reshape(conv.weight, joined(channels, kernel));
  const Value products = c.b.add(Op::mul, {c.b.expand(x, all), c.b.expand(weight, all)});
  Value y = c.b.add(Op::reduce_sum, {products}, ops::Reduce{joined({3}, tap_axes(products, std::ssize(taps)))});
  y = c.b.reshape(y, joined({batch, outputs}, tail(y.shape(), 3)));
  return c.b.add(Op::add, {y, c.b.along(conv.bias, 1, y.shape())});
}

Value convolution(Call& c) {
  Convolution conv{.weight = c.with_static_shape(c["weight"].tensor()),
                   .groups = c.integer("groups"),
                   .transposed = c.name().starts_with("conv_transpose") || c.flag("transposed")};
  c.require_rank(conv.weight, 3, 5, "the weight");
  const int64_t spatial = conv.weight.rank() - 2;
  c.require_rank(c.self(), spatial + 1, spatial + 2, "the input");
  const bool batched = c.self().rank() == spatial + 2;

  const Shape& filters = conv.weight.shape();
  if (conv.groups < 1 || mod(filters[0], conv.groups) != 0) {
    bad_input(c.name(), ": ", conv.groups, " groups do not divide ", filters);
  }
  if (element_count(filters) == 0) unsupported(c.name(), ": an empty weight is not supported");
  const Expr outputs = conv.transposed ? filters[1] * conv.groups : filters[0];
  const Expr inputs = conv.transposed ? filters[0] : filters[1] * conv.groups;
  conv.bias = c.has("bias") ? c["bias"].tensor() : c.b.full({outputs}, 0, conv.weight.dtype());
  c.require_rank(conv.bias, 1, 1, "the bias");
  conv.bias = c.with_size(conv.bias, 0, outputs, "biases");
  c.require_one_dtype({c.self(), conv.weight, conv.bias});
  conv.x = c.with_size(batched ? c.self() : c.b.unsqueeze(c.self(), 0), 1, inputs, "input channels");
  read_windows(c, conv);

  const Value y = !computes_in_float32(conv.x.dtype()) ? as_sums(c, conv)
                  : spatial == 1                       ? on_line(c, conv)
                  : spatial == 2                       ? on_plane(c, conv)
                                                       : on_volume(c, conv);
  return batched ? y : c.b.select(y, 0, 0);
}

}  // namespace

Value channels_last(Builder& b, Value x) { return b.move_axis(x, 1, x.rank() - 1); }
Value channels_first(Builder& b, Value x) { return b.move_axis(x, x.rank() - 1, 1); }

void add_convolution_rules(Rules& rules) {
  rules.add({"convolution", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"},
            convolution);
}

}  // namespace boxwright::import
