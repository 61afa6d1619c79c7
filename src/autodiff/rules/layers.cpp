// Convolutions, products and norms, with the residual and the clamp that may be fused into them.
#include <cmath>

#include "autodiff/rules.h"
#include "autodiff/sweep.h"
#include "ir/error.h"

namespace boxwright::autodiff {
namespace {

/// Gives the bias and the residual their gradients, and returns that of the layer itself.
Term through_epilogue(Pullback& p) {
  const auto* epilogue = p.node.attributes.find<ops::Epilogue>();
  ensure(!(epilogue && epilogue->activation) && !ops::is_sparse(p.node), "this layer is fused for inference");
  Term gradient = p.gradient;
  if (epilogue && epilogue->clamp) {
    const auto [low, high] = *epilogue->clamp;
    if (std::isfinite(low)) gradient = (p.result() <= low).choose(0, gradient);
    if (std::isfinite(high)) gradient = (high <= p.result()).choose(0, gradient);
  }
  if (p.wants(3)) p.give(3, gradient);
  p.give(2, summed(p.b, gradient, axis_range(0, std::ssize(gradient.shape()) - 1)));
  return gradient;
}

/// A convolution and a transposed one are each other's adjoint.
void convolution(Pullback& p) {
  const Value gradient = through_epilogue(p);
  const Value x = p.node.operands[0];
  const Value weight = p.node.operands[1];
  const auto& geometry = p.node.as<ops::ConvGeometry>();
  ops::Precision precision = p.node.as<ops::Precision>();
  precision.most_rounding.reset();  // Backward's rounding decides nothing.

  const ops::ConvWeightGradient windows{ops::pair_of(static_sizes(tail(weight.shape(), 2))), geometry, precision};
  const Values adjoint{gradient, weight, p.b.full({x.shape()[3]}, 0, x.dtype())};
  if (p.node.op == Op::conv) {
    p.sweep.add_to_filters(weight, x, gradient, windows);
    p.give(0, p.b.add(Op::conv_transpose, adjoint,
                      ops::ConvTranspose{.geometry = geometry,
                                         .precision = precision,
                                         .size = ops::pair_of(part(x.shape(), 1, 3)),
                                         .skips_zeros = true}));
  } else {
    p.sweep.add_to_filters(weight, gradient, x, windows);
    // Output padding may add pixels that x never had.
    const Value whole = p.b.add(Op::conv, adjoint, ops::Conv{geometry, precision});
    p.give(0, p.b.slice(p.b.slice(whole, 1, 0, x.shape()[1]), 2, 0, x.shape()[2]));
  }
}

void linear(Pullback& p) {
  const Value gradient = through_epilogue(p);
  const Value x = p.node.operands[0];
  const Value weight = p.node.operands[1];
  const Expr rows = element_count(part(x.shape(), 0, x.rank() - 1));
  const auto as_image = [&](Value value) { return p.b.reshape(value, {1, rows, 1, value.shape().back()}); };
  p.sweep.add_to_filters(weight, as_image(x), as_image(gradient), {});
  const Values factors{p.b.reshape(gradient, {1, rows, weight.shape()[0]}), p.b.unsqueeze(weight, 0)};
  p.give(0, p.b.reshape(p.b.add(Op::matmul, factors), x.shape()));
}

void matmul(Pullback& p) {
  const auto transposed = [&](size_t position) { return p.b.permute(p.operand(position), {0, 2, 1}); };
  p.give(0, p.b.add(Op::matmul, {p.gradient, transposed(1)}));
  p.give(1, p.b.add(Op::matmul, {transposed(0), p.gradient}));
}

/// Both norms work on [images, pixels, channels], of which a layer norm has one pixel and one group. Sums go over the
/// pixels first, so that the large tensors are read a whole pixel at a time, and the groups only meet small ones.
void norm(Pullback& p) {
  Builder& b = p.b;
  const Value input = p.node.operands[0];
  const Shape& shape = input.shape();
  const auto* in_groups = p.node.attributes.find<ops::GroupNorm>();
  const double epsilon = in_groups ? in_groups->epsilon : p.node.as<ops::LayerNorm>().epsilon;
  const int64_t first_pixel_axis = in_groups ? 1 : input.rank() - 1;
  const Ints pixel_axes = axis_range(first_pixel_axis, input.rank() - 1);
  const Shape rows = joined(part(shape, 0, first_pixel_axis), {shape.back()});
  const Expr groups = in_groups ? in_groups->groups : 1;
  const Shape grouped = joined(part(shape, 0, first_pixel_axis), {groups, floor_div(shape.back(), groups)});
  const Expr count = element_count(permuted(shape, pixel_axes)) * grouped.back();

  const auto over_pixels = [&](Value x) { return Term(b, summed(b, x, pixel_axes)); };
  const auto at_pixels = [&](Value x) { return spread(b, x, pixel_axes, shape); };
  const auto group_mean = [&](Value sums) {
    const Ints last{first_pixel_axis + 1};
    return Term(b, b.reshape(spread(b, summed(b, b.reshape(sums, grouped), last), last, grouped), rows)) / count;
  };
  const Term gradient = through_epilogue(p);
  const Term weight(b, b.expand(p.operand(1), rows));
  const Term centred = p.operand(0) - at_pixels(group_mean(over_pixels(input)));
  const Term scale = 1 / (group_mean(over_pixels(centred * centred)) + epsilon).sqrt();
  const Term along_input = over_pixels(gradient * centred) * scale;
  p.give(1, summed(b, along_input, axis_range(0, first_pixel_axis)));
  const Term shift = group_mean(over_pixels(gradient) * weight) * scale;
  const Term slope = group_mean(along_input * weight) * scale * scale;
  p.give(0, gradient * at_pixels(weight * scale) - centred * at_pixels(slope) - at_pixels(shift));
}

}  // namespace

void add_layer_rules(Rules& rules) {
  rules[Op::conv] = rules[Op::conv_transpose] = convolution;
  rules[Op::linear] = linear;
  rules[Op::matmul] = matmul;
  rules[Op::group_norm] = rules[Op::layer_norm] = norm;
}

}  // namespace boxwright::autodiff
