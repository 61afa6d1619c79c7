#include <algorithm>

#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// A setting for each spatial axis. A one-dimensional convolution runs on images one pixel high.
Ints per_axis(Call& c, std::string_view name, int64_t spatial, int64_t neutral) {
  const Ints values = c.integers(name, spatial);
  if (std::ranges::min(values) < neutral) bad_input(c.name(), ": ", name, " cannot be ", values);
  return joined(Ints(2 - spatial, neutral), values);
}

/// "same" padding, of which an odd remainder goes after the image.
Ints pad_to_same(Call& c, Value& x, const Shape& kernel, const Ints& dilation) {
  Ints padding(2);
  Shape extra(4, 0);
  for (int i = 0; i < 2; ++i) {
    const int64_t total = dilation[i] * (kernel[i].as_int().value() - 1);
    padding[i] = total / 2;
    extra[1 + i] = total % 2;
  }
  if (extra != Shape(4, 0)) x = pad_with(c, x, Shape(4, 0), extra, 0);
  return padding;
}

Value convolution(Call& c) {
  Value x = c.self();
  Value weight = c.with_static_shape(c["weight"].tensor());
  const int64_t spatial = weight.rank() - 2;
  if (spatial == 3) unsupported(c.name(), ": three-dimensional convolution is not supported");
  c.require_rank(weight, 3, 4, "the weight");
  c.require_rank(x, spatial + 1, spatial + 2, "the input");
  const bool batched = x.rank() == spatial + 2;
  if (!batched) x = c.b.unsqueeze(x, 0);
  if (spatial == 1) {
    x = c.b.unsqueeze(x, 2);
    weight = c.b.unsqueeze(weight, 2);
  }

  const bool transposed = c.name().starts_with("conv_transpose") || c.flag("transposed");
  const int64_t groups = c.integer("groups");
  const Shape& filters = weight.shape();
  if (groups < 1 || mod(filters[0], groups) != 0) bad_input(c.name(), ": ", groups, " groups do not divide ", filters);
  if (element_count(filters) == 0) unsupported(c.name(), ": an empty weight is not supported");
  const Expr outputs = transposed ? filters[1] * groups : filters[0];
  Value bias = c.has("bias") ? c["bias"].tensor() : c.b.full({outputs}, 0, weight.dtype());
  c.require_rank(bias, 1, 1, "the bias");
  bias = c.with_size(bias, 0, outputs, "biases");
  c.require_float32({x, weight, bias});
  x = channels_last(c.b, c.with_size(x, 1, transposed ? filters[0] : filters[1] * groups, "input channels"));

  const Ints stride = per_axis(c, "stride", spatial, 1);
  const Ints dilation = per_axis(c, "dilation", spatial, 1);
  const Ints padding = !c["padding"].is_text()         ? per_axis(c, "padding", spatial, 0)
                       : c["padding"].text() == "same" ? pad_to_same(c, x, tail(filters, 2), dilation)
                                                       : Ints{0, 0};
  Attributes attributes{{"stride", stride}, {"padding", padding}, {"dilation", dilation}, {"groups", groups}};
  if (transposed) attributes = attributes.with("output_padding", per_axis(c, "output_padding", spatial, 0));

  Value y = c.b.add(transposed ? Op::conv_transpose : Op::conv, {x, weight, bias}, attributes);
  for (int axis = 1; axis < 3; ++axis) {
    c.require(less(0, minimum(x.shape()[axis], y.shape()[axis])),
              "an image of {} x {} is too small for a kernel of {} x {}",
              {x.shape()[1], x.shape()[2], filters[2], filters[3]});
  }
  y = channels_first(c.b, y);
  if (spatial == 1) y = c.b.select(y, 2, 0);
  return batched ? y : c.b.select(y, 0, 0);
}

}  // namespace

Value channels_last(Builder& b, Value x) { return b.move_axis(x, 1, x.rank() - 1); }
Value channels_first(Builder& b, Value x) { return b.move_axis(x, x.rank() - 1, 1); }

void add_convolution_rules(Rules& rules) {
  rules.add({"convolution", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"}, convolution);
}

}  // namespace boxwright::import
