// Kernels whose outputs are weighted sums of pixels. Most weigh rows and columns apart, so each is undone in turn.
#include <utility>

#include "autodiff/rules.h"

namespace boxwright::autodiff {
namespace {

/// What each output reads along one axis. All are [images, outputs, taps], where one image may stand for all.
struct Taps {
  Term position;
  Term weight;
  Term counts;  // The others are not read, and so pass on no NaN.
};

/// From gradient[images, outputs, width] to that of the [images, size, width] that they were made from.
Value undo_axis(Builder& b, Value gradient, const Expr& size, const Taps& taps) {
  const Shape& from = gradient.shape();
  const Shape places{from[0], from[1], taps.position.shape()[2]};
  const Shape shape = joined(places, {from[2]});
  const auto laid = [&](Value table) { return Term(b, b.expand(b.unsqueeze(table, 3), shape)); };
  const Value parts = laid(taps.counts).choose(spread(b, gradient, {2}, shape) * laid(taps.weight), 0);
  const Value position = b.expand(taps.position.at_least(0).at_most(size - 1), places);
  return b.add(Op::scatter,
               {b.full({from[0], size, from[2]}, 0, gradient.dtype()), parts, index_along(b, 0, places), position},
               ops::Scatter{.accumulate = true});
}

/// For an op on channels-last images. `taps_along` takes 0 for the rows and 1 for the columns.
void undo_both_axes(Pullback& p, Taps (*taps_along)(Pullback&, int)) {
  const Shape& in = p.node.operands[0].shape();
  const Shape& out = p.gradient.shape();
  const Value rows =
      undo_axis(p.b, p.b.reshape(p.gradient, {out[0], out[1], out[2] * out[3]}), in[1], taps_along(p, 0));
  const Value all = undo_axis(p.b, p.b.reshape(rows, {in[0] * in[1], out[2], out[3]}), in[2], taps_along(p, 1));
  p.give(0, p.b.reshape(all, in));
}

std::pair<Expr, Expr> sizes_along(const Pullback& p, int axis) {
  return {p.node.operands[0].shape()[1 + axis], p.gradient.shape()[1 + axis]};
}

Taps window_taps(Pullback& p, int axis) {
  const auto [in, out] = sizes_along(p, axis);
  const auto& pool = p.node.as<ops::AvgPool>();
  const int64_t kernel = pool.window.kernel[axis];
  const int64_t padding = pool.window.padding[axis];
  const Shape shape{1, out, kernel};
  const Term start = index_along(p.b, 1, shape) * pool.window.stride[axis] - padding;
  const Term position = start + index_along(p.b, 2, shape);
  const int64_t margin = pool.count_padding ? padding : 0;
  Term divisor = (start + kernel).at_most(in + margin) - start.at_least(-margin);
  if (pool.divisor) divisor = divisor.like(axis == 0 ? *pool.divisor : 1);
  return {position, 1 / divisor.to(DType::f32), (0 <= position) & (position < in)};
}

Taps adaptive_taps(Pullback& p, int axis) {
  const auto [in, out] = sizes_along(p, axis);
  const Expr parts = maximum(out, 1);
  const Shape shape{1, out, minimum(floor_div(in - 1, parts) + 2, in)};
  const Term index = index_along(p.b, 1, shape);
  const Term start = (index * in).floor_div(parts);
  const Term end = ((index + 1) * in + (parts - 1)).floor_div(parts);
  const Term position = start + index_along(p.b, 2, shape);
  return {position, 1 / (end - start).to(DType::f32), position < end};
}

void adaptive_average(Pullback& p) {
  if (!p.node.as<ops::AdaptiveAvgPool>().is_global()) return undo_both_axes(p, adaptive_taps);
  const Shape& in = p.node.operands[0].shape();
  p.give(0, p.b.expand(p.gradient / (in[1] * in[2]), in));
}

/// Where the centre of output `index` lies among the inputs. As in ATen, the product and the sum are rounded once.
Term centre_of(const Term& index, const Term& step) {
  return ((index.to(DType::f64) + 0.5) * step.to(DType::f64) - 0.5).to(DType::f32);
}

/// The two inputs around each `source`, whose last axis is that of the taps.
Taps linear_taps(Builder& b, Term source, const Expr& size, const Term& counts) {
  source = source.at_least(0);
  const Term below = source.apply(Op::floor).at_most(size - 1);
  const Term fraction = (source - below).at_most(1);
  const Term tap = index_along(b, 2, source.shape());
  return {below.to(DType::i64) + tap, tap.equals(0).choose(1 - fraction, fraction), counts};
}

Taps bilinear_taps(Pullback& p, int axis) {
  const auto [in, out] = sizes_along(p, axis);
  const auto quotient = [](const Expr& a, const Expr& b) { return apply_op(ExprOp::real_div, {a, b}); };
  const Expr& factor = p.node.as<ops::Resizing>().scales[axis];
  const Expr is_given = both(less(0, factor), negation(equal(in, out)));
  const Term index = index_along(p.b, 1, {1, out, 2}).to(DType::f32);
  const Term source =
      p.node.as<ops::ResizeBilinear>().align_corners
          ? index * quotient(in - 1, maximum(out - 1, 1))
          : centre_of(index, index.like(quotient(select(is_given, 1, in),
                                                 select(is_given, factor, convert(out, ExprType::real)))));
  return linear_taps(p.b, source, in, index.like(p.b.full(index.shape(), 1, DType::boolean)));
}

void paste_masks(Pullback& p) {
  Builder& b = p.b;
  const Shape& mask = p.node.operands[0].shape();
  const auto taps_along = [&](int axis) {
    const Shape shape{mask[0], p.gradient.shape()[1 + axis], 2};
    // In float64, since the corners of a box that was not finite are the ends of int64.
    const auto corner = [&](int column) {
      return Term(b, b.along(b.select(p.operand(1), 1, column), 0, shape)).to(DType::f64);
    };
    const Term index = index_along(b, 1, shape).to(DType::f64) - corner(1 - axis);
    const Term length = corner(3 - axis) - corner(1 - axis) + 1;
    const Term step = mask[1 + axis] / length.at_least(1).to(DType::f32);
    return linear_taps(b, centre_of(index, step), mask[1 + axis], (0 <= index) & (index < length));
  };
  const Value rows = b.permute(undo_axis(b, p.gradient, mask[1], taps_along(0)), {0, 2, 1});
  p.give(0, b.permute(undo_axis(b, rows, mask[2], taps_along(1)), {0, 2, 1}));
}

/// Keys' cubic, at a distance of at most 2.
Term cubic_weight(const Term& x) {
  constexpr double kKeys = -0.75;
  return (x <= 1).choose(((kKeys + 2) * x - (kKeys + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * kKeys);
}

/// A peak is a sum of 4 x 4 pixels.
void resized_peaks(Pullback& p) {
  Builder& b = p.b;
  const Shape& maps = p.node.operands[0].shape();
  const Shape shape{maps[0], maps[1], 4, 4};
  const auto size_along = [&](int axis) { return Term(b, b.along(b.select(p.operand(1), 1, axis), 0, shape)); };
  const Term peak = spread(b, p.result(1), {2, 3}, shape);
  const Term width = size_along(1).to(DType::i64);
  Term parts = spread(b, p.gradient, {2, 3}, shape);
  Values indices{index_along(b, 0, shape), index_along(b, 1, shape)};
  for (const int axis : {0, 1}) {
    const Term source = centre_of(axis == 0 ? peak.floor_div(width) : peak % width, maps[2 + axis] / size_along(axis));
    const Term line = source.apply(Op::floor) + (index_along(b, 2 + axis, shape) - 1).to(DType::f32);
    parts = parts * cubic_weight((source - line).abs());
    indices.push_back(line.to(DType::i64).at_least(0).at_most(maps[2 + axis] - 1));
  }
  p.give_scattered(0, parts, indices);
}

/// A sample is a sum of 2 x 2 pixels. On a pixel, its slope is the one towards the next.
void sample_points(Pullback& p) {
  Builder& b = p.b;
  const Shape& image = p.node.operands[0].shape();
  const Shape& points = p.node.operands[1].shape();
  const Shape grouped = joined(part(image, 0, 3), {points[2], floor_div(image[3], points[2])});
  const Shape shape = joined(points, {2, 2});
  const auto for_each_tap = [&](Value x) { return spread(b, x, {3, 4}, shape); };

  Values indices{index_along(b, 0, shape)};
  Term inside(b, b.full(shape, 1, DType::boolean));
  Term weight(b, p.node.operands.size() > 3 ? for_each_tap(p.operand(3)) : b.full(shape, 1, DType::f32));
  for (const int axis : {0, 1}) {
    const Term at = p.operand(1 + axis);
    const Term below = at.like(b.add(Op::detach, {at.apply(Op::floor)}));
    const Term fraction = for_each_tap(at - below);
    const Term tap = index_along(b, 3 + axis, shape);
    const Term line = for_each_tap(below) + tap.to(DType::f32);
    const Term valid = (0 <= line) & (line < image[1 + axis]);
    inside = inside & valid;
    weight = weight * tap.equals(0).choose(1 - fraction, fraction);
    indices.push_back(valid.choose(line, 0).to(DType::i64));
  }
  indices.push_back(index_along(b, 2, shape));

  const Term pixels(b, b.add(Op::gather, joined({b.reshape(p.operand(0), grouped)}, indices)));
  const auto for_each_channel = [&](Value x) { return spread(b, x, {5}, pixels.shape()); };
  const Term terms = for_each_channel(inside).choose(pixels, 0) * for_each_channel(weight);
  p.as_if(b.reshape(summed(b, terms, {3, 4}), p.gradient.shape()));
}

}  // namespace

void add_resampling_rules(Rules& rules) {
  rules[Op::avg_pool] = [](Pullback& p) { undo_both_axes(p, window_taps); };
  rules[Op::adaptive_avg_pool] = adaptive_average;
  rules[Op::resize_bilinear] = [](Pullback& p) { undo_both_axes(p, bilinear_taps); };
  rules[Op::paste_masks] = paste_masks;
  rules[Op::resized_peaks] = resized_peaks;
  rules[Op::sample_points] = sample_points;
}

}  // namespace boxwright::autodiff
