// Resizing. Nearest and bilinear float32 images have kernels; the rest is a weighted gather along each axis in turn.
// Bytes are blended in fixed point, with the roundings of ATen's kernel.
#include <algorithm>
#include <array>

#include "import/aten/windows.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

enum class Filter : uint8_t { nearest, nearest_exact, linear, cubic, smooth_linear, smooth_cubic };

struct Axis {
  Expr from;
  Expr size;
  Expr factor;  // Zero for none: the sizes are then divided.
};

struct Weights {
  Term position;
  Term weight;
};

Expr quotient(const Expr& a, const Expr& b) { return apply_op(ExprOp::real_div, {a, b}); }

std::vector<Axis> axes_of(Call& c) {
  const int64_t spatial = spatial_rank(c);
  c.require_rank(c.self(), spatial + 2, spatial + 2, "the input");
  c.require(less(0, c.self().shape()[1]), "cannot resize a tensor that has no channels");
  constexpr std::array kFactorNames{"scales_d", "scales_h", "scales_w"};
  std::vector<Axis> axes;
  for (int64_t i = 0; i < spatial; ++i) {
    Axis axis{.from = c.self().shape()[2 + i]};
    const char* name = spatial == 1 ? "scales" : kFactorNames[3 - spatial + i];
    if (c.has("scale_factors")) axis.factor = sizes_for_axes(c, "scale_factors", spatial)[i];
    if (c.has(name)) axis.factor = c[name].number();
    axis.factor = convert(axis.factor, ExprType::real);
    if (c.has("output_size")) {
      axis.size = sizes_for_axes(c, "output_size", spatial)[i];
    } else {
      // A whole factor is exact, and as an integer it lets later sizes be proved equal.
      const Expr whole = convert(axis.factor, ExprType::integer);
      axis.size =
          equal(whole, axis.factor).is_true() ? axis.from * whole : convert(axis.from * axis.factor, ExprType::integer);
    }
    c.require(both(less(0, axis.from), less(0, axis.size)), "a side of {} would become {}, but no size may be below 1",
              {axis.from, axis.size});
    axes.push_back(axis);
  }
  return axes;
}

/// The distance between two outputs, in inputs.
Expr step_of(const Axis& axis, bool align_corners) {
  if (align_corners)
    return select(less(1, axis.size), quotient(axis.from - 1, maximum(axis.size - 1, 1)), Expr::real(0));
  return axis.factor == Expr::real(0) ? quotient(axis.from, axis.size) : quotient(1, axis.factor);
}

Expr has_whole_ratio(const Axis& axis) { return either(equal(axis.size, axis.from), equal(axis.size, axis.from * 2)); }

/// Whether the factor is a little over 1 or 2, and rounding the size down has made the ratio just that.
Expr rounds_to_whole_ratio(const Axis& axis) {
  const auto is_near = [&](double whole) {
    return both(less(Expr::real(whole), axis.factor), less(axis.factor, Expr::real(whole + 0.5)));
  };
  return both(either(is_near(1), is_near(2)), both(less(1, axis.from), has_whole_ratio(axis)));
}

Expr is_small(const std::vector<Axis>& axes) {
  return axes.size() == 2 ? less_equal(axes[0].size + axes[1].size, 128) : Expr::boolean(false);
}

/// ATen has a second kernel for nearest resizing, which it takes for small images, and for channels-last images and
/// volumes of more than three channels. This is the second condition, but false where both kernels pick the same
/// pixels.
Expr is_resized_as_channels_last(Call& c, const std::vector<Axis>& axes, bool exact) {
  if (axes.size() == 1) return Expr::boolean(false);
  const Expr may_be = both(less(3, c.self().shape()[1]), negation(is_small(axes)));
  if (c.self().dtype() == DType::f64)
    return both(may_be, Expr::boolean(!may_be.is_false() && c.memory->is_channels_last()));
  Expr differs = Expr::boolean(false);
  for (const Axis& axis : axes) differs = either(differs, rounds_to_whole_ratio(axis));
  return Expr::boolean(!exact && c.sizes.decide(both(may_be, differs)) && c.memory->is_channels_last());
}

/// A rounding error here picks another pixel, so each product is rounded as ATen's is. Its `second` kernel always works
/// in float32, and ignores the factor where the ratio is whole.
Value nearest_sources(Builder& b, const Axis& axis, bool exact, const Expr& second, DType precision) {
  const Expr step = select(exact ? Expr::boolean(false) : both(second, has_whole_ratio(axis)),
                           quotient(axis.from, axis.size), step_of(axis, false));
  const Term index = index_along(b, 0, {axis.size}).to(DType::f64);
  const auto scaled = [&](DType dtype) {
    return (index + (exact ? 0.5 : 0)) * index.like(step).to(dtype).to(DType::f64);
  };
  const Term general = exact ? (scaled(precision) - 0.5).to(precision).at_least(0) + 0.5 : scaled(precision);
  const Term is_second(b, b.full({axis.size}, second, DType::boolean));
  const Term source = is_second.choose(scaled(DType::f32).to(DType::f32), general.to(DType::f32));
  return source.to(DType::i64).at_most(axis.from - 1);
}

/// Keys' cubic with the parameter `a`, at a distance that is not negative.
Term cubic_weight(const Term& x, double a) {
  const Term near = ((a + 2) * x - (a + 3)) * x * x + 1;
  const Term far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
  return (x <= 1).choose(near, (x < 2).choose(far, 0));
}

/// Most of ATen's kernels copy an axis that keeps its size, whatever the factor.
Expr step_unless_kept(const Axis& axis, bool align_corners) {
  return select(equal(axis.size, axis.from), Expr::real(1), step_of(axis, align_corners));
}

Weights interpolating(Builder& b, const Axis& axis, const Expr& step, bool cubic, bool align_corners, DType precision) {
  const Shape shape{axis.size, cubic ? 4 : 2};
  const Term index = index_along(b, 0, shape).to(precision);
  Term source = align_corners ? index * step : (index + 0.5) * step - 0.5;
  if (!cubic) source = source.at_least(0);
  // ATen takes this floor in float32, whatever the precision.
  const Term below = source.to(DType::f32).apply(Op::floor).to(precision).at_most(axis.from - 1);
  const Term offset = index_along(b, 1, shape) - (cubic ? 1 : 0);
  const Term distance = ((source - below).at_least(0).at_most(1) - offset.to(precision)).abs();
  return {below.to(DType::i64) + offset, cubic ? cubic_weight(distance, -0.75) : 1 - distance};
}

/// The filter widens with the step, and what falls outside the image is left out.
Weights antialiasing(Builder& b, const Axis& axis, const Expr& step, bool cubic, DType precision) {
  const Expr width = maximum(step, Expr::real(1));
  const Expr support = width * (cubic ? 2 : 1);
  // The filter covers no more pixels than it is wide, unless float32 has rounded its ends apart.
  const Expr reach = convert(apply_op(ExprOp::real_ceil, {support * 2}), ExprType::integer);
  const Shape shape{axis.size, precision == DType::f64 ? reach : reach + 1};
  const Term centre = (index_along(b, 0, shape).to(precision) + 0.5) * step;
  const Term position = (centre - support + 0.5).to(DType::i64).at_least(0) + index_along(b, 1, shape);
  const Term distance = ((position.to(precision) - centre + 0.5) * quotient(1, width)).abs();
  const Term weight =
      (position < axis.from).choose(cubic ? cubic_weight(distance, -0.5) : (1 - distance).at_least(0), 0);
  const Term total(b, b.expand(reduce_keeping(b, Op::reduce_sum, weight, {1}), shape));
  return {position, total.equals(0).choose(weight, weight / total)};
}

Weights weights_for(Call& c, const Axis& axis, Filter filter, DType precision) {
  const bool align_corners = c.flag("align_corners");
  const bool always_blends = filter == Filter::cubic && is_float(c.self().dtype());
  const Expr step = (always_blends ? step_of : step_unless_kept)(axis, align_corners);
  const bool cubic = filter == Filter::cubic || filter == Filter::smooth_cubic;
  return filter >= Filter::smooth_linear ? antialiasing(c.b, axis, step, cubic, precision)
                                         : interpolating(c.b, axis, step, cubic, align_corners, precision);
}

Value blend(Call& c, Value x, int64_t position, const Axis& axis, Filter filter, DType precision) {
  const bool smooth = filter >= Filter::smooth_linear;
  const Weights w = weights_for(c, axis, filter, precision);
  const Term taps(c.b, gather_taps(c.b, x, position, w.position));
  const Term weight = laid_over(c.b, c.carried_as(w.weight, x.dtype()), position, taps.shape());
  // The spare taps of a wide filter must not spread a NaN.
  const Term terms = smooth ? weight.equals(0).choose(0, taps * weight) : taps * weight;
  return c.b.add(Op::reduce_sum, {terms}, ops::Reduce{{position + 1}});
}

constexpr int64_t kFractionBits = 22;  // The most that ATen gives a weight.
constexpr int64_t kFixedOne = int64_t{1} << kFractionBits;

/// Each tap's weight plus those of the earlier taps that fall on its pixel, as several do at the border.
Term gathered_on_pixels(Builder& b, const Weights& w, const Expr& pixels) {
  const Shape pairs = joined(w.weight.shape(), {w.weight.shape()[1]});
  const Term pixel = w.position.at_least(0).at_most(pixels - 1);
  const auto of_other = [&](Value table) { return Term(b, b.expand(b.unsqueeze(table, 1), pairs)); };
  const Term counts =
      of_other(pixel).equals(laid_over(b, pixel, 0, pairs)) & (index_along(b, 2, pairs) <= index_along(b, 1, pairs));
  return {b, b.add(Op::reduce_sum, {counts.choose(of_other(w.weight), 0)}, ops::Reduce{{2}})};
}

/// The largest power of two by which `weights` can be scaled and still fit in 16 bits.
Value fixed_point_scale(Builder& b, Value weights) {
  const Term largest(b, b.expand(b.add(Op::reduce_max, {weights}, ops::Reduce{{0, 1}}), {kFractionBits + 1}));
  const Term scale = Term::combine(Op::pow, 2, index_along(b, 0, largest.shape())).to(DType::f64);
  return b.add(Op::reduce_max, {(largest * scale + 0.5 < 32768).choose(scale, 1)}, ops::Reduce{{0}});
}

/// The weights as ATen rounds them, in units of 1 / kFixedOne. It gives each pixel one weight before it does.
Term in_fixed_point(Builder& b, const Weights& w, const Expr& pixels, bool repeats_border) {
  Term weight = repeats_border ? gathered_on_pixels(b, w, pixels) : w.weight;
  const Shape& shape = w.weight.shape();
  const Term scale(b, b.expand(fixed_point_scale(b, weight), shape));
  if (repeats_border) {
    const Term is_last_on_pixel =
        index_along(b, 1, shape).equals(shape[1] - 1) | ((0 <= w.position) & (w.position < pixels - 1));
    weight = is_last_on_pixel.choose(weight, 0);
  }
  const Term scaled = weight * scale;
  const Term rounded = (scaled < 0).choose(scaled - 0.5, scaled + 0.5).apply(Op::trunc);
  return (rounded * (kFixedOne / scale)).to(DType::i32);
}

/// Resizes the last axis, and makes it the first. Each tap is then one long row in memory, which a loop reads whole.
/// The bytes are left as int32, since a pass would move a last cast behind the next gather, and so repeat it for each
/// tap.
Value blend_bytes(Call& c, Value x, const Axis& axis, Filter filter) {
  Builder& b = c.b;
  const Weights w = weights_for(c, axis, filter, DType::f64);
  const Shape others = part(x.shape(), 0, x.rank() - 1);
  const Value rows = b.reshape(b.move_axis(x, x.rank() - 1, 0), {axis.from, element_count(others)});
  const Term taps = Term(b, gather_taps(b, rows, 0, w.position)).to(DType::i32);
  const Term weight = laid_over(b, in_fixed_point(b, w, axis.from, filter < Filter::smooth_linear), 0, taps.shape());
  const Term sum(b, b.add(Op::reduce_sum, {taps * weight}, ops::Reduce{{1}}));
  // With its fraction cleared the sum is exact in float32, whose product is quicker than a division of integers.
  const Term whole = ((sum + kFixedOne / 2) & -kFixedOne).to(DType::f32) * (1.0 / kFixedOne);
  return b.reshape(whole.to(DType::i32).at_least(0).at_most(255), joined({axis.size}, others));
}

Value resize(Call& c, Filter filter) {
  const std::vector<Axis> axes = axes_of(c);
  Value x = c.self();
  const bool exact = filter == Filter::nearest_exact;
  const Expr as_channels_last =
      filter < Filter::linear ? is_resized_as_channels_last(c, axes, exact) : Expr::boolean(false);
  if (axes.size() == 2 && computes_in_float32(x.dtype()) && filter <= Filter::linear) {
    const auto factor = [&](const Axis& axis) {
      return select(both(as_channels_last, has_whole_ratio(axis)), Expr::real(0), axis.factor);
    };
    const ops::Resizing sizes{{axes[0].size, axes[1].size}, {factor(axes[0]), factor(axes[1])}};
    return filter == Filter::linear
               ? on_images(c, Op::resize_bilinear, x, ops::ResizeBilinear{sizes, c.flag("align_corners")})
               : on_images(c, Op::resize_nearest, x, ops::ResizeNearest{sizes, exact});
  }
  if (filter >= Filter::linear && !is_float(x.dtype())) {
    if (x.dtype() != DType::u8 || axes.size() != 2) bad_input(c.name(), ": cannot blend a tensor of ", x.dtype());
    x = blend_bytes(c, blend_bytes(c, x, axes[1], filter), axes[0], filter);
    return c.b.permute(c.b.cast(x, DType::u8), {2, 3, 0, 1});
  }

  const Expr second = either(is_small(axes), as_channels_last);
  const DType precision = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  // Only the last axis is gathered element by element, so it comes when the image is smallest. Antialiasing shrinks.
  Ints order = axis_range(0, std::ssize(axes));
  if (filter < Filter::smooth_linear) std::ranges::reverse(order);
  for (const int64_t i : order) {
    x = filter >= Filter::linear
            ? blend(c, x, 2 + i, axes[i], filter, precision)
            : take_along(c.b, x, 2 + i, nearest_sources(c.b, axes[i], exact, second, precision), false);
  }
  return x;
}

Value blend_planes(Call& c) {
  c.require_rank(c.self(), 3, 3, "the image");
  c.require(both(less(0, c.self().shape()[1]), less(0, c.self().shape()[2])), "an empty image cannot be resized");
  Values operands{c.self()};
  for (const char* name : {"rows", "row_weights", "columns", "column_weights"}) operands.push_back(c[name].tensor());
  return c.b.add(Op::blend_bytes, operands);
}

}  // namespace

void add_resizing_rules(Rules& rules) {
  rules.add({"blend_bytes"}, blend_planes);
  const auto with = [](Filter filter) { return [=](Call& c) { return resize(c, filter); }; };
  rules.add({"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"}, with(Filter::nearest));
  rules.add({"_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"},
            with(Filter::nearest_exact));
  rules.add({"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"}, with(Filter::linear));
  rules.add({"upsample_bicubic2d"}, with(Filter::cubic));
  rules.add({"_upsample_bilinear2d_aa"}, with(Filter::smooth_linear));
  rules.add({"_upsample_bicubic2d_aa"}, with(Filter::smooth_cubic));
}

}  // namespace boxwright::import
