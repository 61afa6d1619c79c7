// Convolutions, products and norms, with the residual and the clamp that may be fused into them.
#include <cmath>

#include "autodiff/rules.h"
#include "autodiff/sweep.h"
#include "ir/error.h"

namespace boxwright::autodiff {
namespace {

/// Gives the bias and the residual their gradients, and returns that of the layer itself.
Term through_epilogue(Step& s) {
  ensure(!s.attributes.has("activation") && !s.attributes.has("sparse"), "this layer is fused for inference");
  Term gradient = s.gradient;
  if (s.attributes.has("clamp")) {
    const std::vector<double> range = s.attributes.reals("clamp");
    if (std::isfinite(range[0])) gradient = (s.result() <= range[0]).choose(0, gradient);
    if (std::isfinite(range[1])) gradient = (range[1] <= s.result()).choose(0, gradient);
  }
  if (s.wants(3)) s.give(3, gradient);
  s.give(2, summed(s.b, gradient, axis_range(0, std::ssize(gradient.shape()) - 1)));
  return gradient;
}

Attributes geometry_of(const Attributes& layer) {
  Attributes geometry;
  for (const char* name : {"stride", "padding", "dilation", "groups", "bfloat16", "float16"}) {
    if (layer.has(name)) geometry = geometry.with(name, layer.items().at(name));
  }
  return geometry;
}

/// A convolution and a transposed one are each other's adjoint.
void convolution(Step& s) {
  const Value gradient = through_epilogue(s);
  const Value x = s.node.operands[0];
  const Value weight = s.node.operands[1];
  const Attributes geometry = geometry_of(s.attributes);
  const Attributes windows = geometry.with("kernel", tail(weight.shape(), 2));
  const Values adjoint{gradient, weight, s.b.full({x.shape()[3]}, 0, x.dtype())};
  if (s.node.op == Op::conv) {
    s.sweep.add_to_filters(weight, x, gradient, windows);
    s.give(0, s.b.add(Op::conv_transpose, adjoint,
                      geometry.with("size", part(x.shape(), 1, 3)).with("skips_zeros", true)));
  } else {
    s.sweep.add_to_filters(weight, gradient, x, windows);
    const Value whole = s.b.add(Op::conv, adjoint, geometry);  // Output padding may add pixels that x never had.
    s.give(0, s.b.slice(s.b.slice(whole, 1, 0, x.shape()[1]), 2, 0, x.shape()[2]));
  }
}

void linear(Step& s) {
  const Value gradient = through_epilogue(s);
  const Value x = s.node.operands[0];
  const Value weight = s.node.operands[1];
  const Expr rows = element_count(part(x.shape(), 0, x.rank() - 1));
  const auto as_image = [&](Value value) { return s.b.reshape(value, {1, rows, 1, value.shape().back()}); };
  const Ints ones{1, 1};
  s.sweep.add_to_filters(
      weight, as_image(x), as_image(gradient),
      {{"kernel", ones}, {"stride", ones}, {"padding", Ints{0, 0}}, {"dilation", ones}, {"groups", 1}});
  const Values factors{s.b.reshape(gradient, {1, rows, weight.shape()[0]}), s.b.unsqueeze(weight, 0)};
  s.give(0, s.b.reshape(s.b.add(Op::matmul, factors), x.shape()));
}

void matmul(Step& s) {
  const auto transposed = [&](size_t position) { return s.b.permute(s.operand(position), {0, 2, 1}); };
  s.give(0, s.b.add(Op::matmul, {s.gradient, transposed(1)}));
  s.give(1, s.b.add(Op::matmul, {transposed(0), s.gradient}));
}

/// Both norms work on [images, pixels, channels], of which a layer norm has one pixel and one group. Sums go over the
/// pixels first, so that the large tensors are read a whole pixel at a time, and the groups only meet small ones.
void norm(Step& s) {
  Builder& b = s.b;
  const Value input = s.node.operands[0];
  const Shape& shape = input.shape();
  const int64_t first_pixel_axis = s.node.op == Op::group_norm ? 1 : input.rank() - 1;
  const Ints pixel_axes = axis_range(first_pixel_axis, input.rank() - 1);
  const Shape rows = joined(part(shape, 0, first_pixel_axis), {shape.back()});
  const Expr groups = s.node.op == Op::group_norm ? s.attributes.expr("groups") : 1;
  const Shape grouped = joined(part(shape, 0, first_pixel_axis), {groups, floor_div(shape.back(), groups)});
  const Expr count = element_count(permuted(shape, pixel_axes)) * grouped.back();

  const auto over_pixels = [&](Value x) { return Term(b, summed(b, x, pixel_axes)); };
  const auto at_pixels = [&](Value x) { return spread(b, x, pixel_axes, shape); };
  const auto group_mean = [&](Value sums) {
    const Ints last{first_pixel_axis + 1};
    return Term(b, b.reshape(spread(b, summed(b, b.reshape(sums, grouped), last), last, grouped), rows)) / count;
  };
  const Term gradient = through_epilogue(s);
  const Term weight(b, b.expand(s.operand(1), rows));
  const Term centred = s.operand(0) - at_pixels(group_mean(over_pixels(input)));
  const Term scale = 1 / (group_mean(over_pixels(centred * centred)) + s.attributes.expr("epsilon")).sqrt();
  const Term along_input = over_pixels(gradient * centred) * scale;
  s.give(1, summed(b, along_input, axis_range(0, first_pixel_axis)));
  const Term shift = group_mean(over_pixels(gradient) * weight) * scale;
  const Term slope = group_mean(along_input * weight) * scale * scale;
  s.give(0, gradient * at_pixels(weight * scale) - centred * at_pixels(slope) - at_pixels(shift));
}

}  // namespace

void add_layer_rules(Rules& rules) {
  rules[Op::conv] = rules[Op::conv_transpose] = convolution;
  rules[Op::linear] = linear;
  rules[Op::matmul] = matmul;
  rules[Op::group_norm] = rules[Op::layer_norm] = norm;
}

}  // namespace boxwright::autodiff
