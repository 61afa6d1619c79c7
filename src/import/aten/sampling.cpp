// Ops that read an image at computed coordinates: grid sampling and deformable convolution.
#include <algorithm>

#include "import/aten/detection.h"
#include "import/aten/gradients.h"
#include "ir/error.h"
#include "ir/term.h"

namespace boxwright::import {
namespace {

// In the order of ATen's numbers for them.
enum class Interpolation : uint8_t { linear, nearest, cubic };
enum class Padding : uint8_t { zeros, border, reflection };

/// One spatial axis of the image that a grid samples.
struct GridAxis {
  Expr size;
  Padding padding;
  bool align_corners;

  /// From [-1, 1] to pixels.
  Term pixels(const Term& x) const {
    return align_corners ? (x + 1) * (x.like(size - 1) * 0.5) : (x + 1) * (x.like(size) * 0.5) - 0.5;
  }

  /// Moves a coordinate into the image, unless the padding is zeros.
  Term padded(Term x) const {
    if (padding == Padding::zeros) return x;
    if (padding == Padding::reflection) {
      const double edge = align_corners ? 0 : -0.5;
      const Term period = x.like((align_corners ? size - 1 : size) * 2);
      const Term distance = (x - edge).abs();
      const Term rest = distance - (distance / period).apply(Op::trunc) * period;
      x = rest.at_most(period - rest) + edge;
    }
    return (0 < x).choose(x.at_most(size - 1), 0);  // NaN too becomes 0.
  }

  /// The same, with no gradient for a coordinate that ends up on the border.
  Term padded(Call& c, const Term& x) const {
    const Term moved = padded(x);
    if (padding == Padding::zeros || !c.differentiable()) return moved;
    return padded(gated(c, x, (0 < moved) & (moved < size - 1)));
  }
};

/// Keys' cubic, at a distance of at most 2.
Term keys_weight(const Term& x) {
  constexpr double kKeys = -0.75;
  const Term near = ((kKeys + 2) * x - (kKeys + 3)) * x * x + 1;
  return (x <= 1).choose(near, ((kKeys * x - 5 * kKeys) * x + 8 * kKeys) * x - 4 * kKeys);
}

/// Any sampling, as a sum over gathered pixels. `image` is channels-last, and the coordinates are [batch, points].
Value gather_samples(Call& c, Value image, const std::vector<GridAxis>& axes, const std::vector<Term>& coordinates,
                     Interpolation mode) {
  const int64_t spatial = std::ssize(axes);
  const int64_t taps = mode == Interpolation::nearest ? 1 : mode == Interpolation::linear ? 2 : 4;
  const Shape points = coordinates[0].shape();
  const Shape shape = joined(points, Shape(spatial, taps));
  Values indices{index_along(c.b, 0, shape)};
  Term inside(c.b, c.b.full(shape, 1, DType::boolean));
  Term weight(c.b, c.b.full(shape, 1, coordinates[0].dtype()));
  for (int64_t i = 0; i < spatial; ++i) {
    const Term at(c.b, c.b.expand(c.b.reshape(coordinates[i], joined(points, Shape(spatial, 1))), shape));
    Term line = at.apply(mode == Interpolation::nearest ? Op::round : Op::floor);
    if (mode != Interpolation::nearest) {
      const Term offset = (index_along(c.b, 2 + i, shape) - (taps / 2 - 1)).to(at.dtype());
      // On a pixel, the slope is the one towards the next pixel.
      const Term gap = at - c.detached(line) - offset;
      const Term distance(c.b, c.detached(gap.abs(), (0 < offset).choose(-gap, gap)));
      weight = weight * (mode == Interpolation::cubic ? keys_weight(distance) : 1 - distance);
      line = mode == Interpolation::cubic ? axes[i].padded(line + offset) : line + offset;
    }
    const Term valid = (0 <= line) & (line < axes[i].size);
    inside = inside & valid;
    indices.push_back(valid.choose(line, 0).to(DType::i64));
  }
  const Term pixels(c.b, c.b.add(Op::gather, joined({image}, indices)));
  const auto for_channels = [&](Value x) { return Term(c.b, c.b.expand(c.b.unsqueeze(x, x.rank()), pixels.shape())); };
  // ATen skips the pixels outside a volume, but weighs those outside an image, which lets a NaN weight through.
  const Term terms = spatial == 3 ? for_channels(inside).choose(pixels * for_channels(weight), 0)
                                  : for_channels(inside).choose(pixels, 0) * for_channels(weight);
  return c.b.add(Op::reduce_sum, {terms}, ops::Reduce{axis_range(2, 2 + spatial)});
}

Value grid_sample(Call& c) {
  c.require_rank(c.self(), c.name() == "grid_sampler_3d" ? 5 : 4, c.name() == "grid_sampler_2d" ? 4 : 5, "the input");
  const int64_t spatial = c.self().rank() - 2;
  const Value image = channels_last(c.b, widened(c, c.self()));
  Value grid = widened(c, c["grid"].tensor());
  c.require_rank(grid, image.rank(), image.rank(), "the grid");
  if (!is_float(image.dtype()) || grid.dtype() != image.dtype()) {
    bad_input(c.name(), ": expected floats of one dtype, got ", image.dtype(), " and ", grid.dtype());
  }
  grid = c.with_size(c.with_size(grid, 0, image.shape()[0], "grids"), spatial + 1, spatial, "coordinates in a point");
  const Ints settings{c.integer("interpolation_mode"), c.integer("padding_mode")};
  const auto mode = static_cast<Interpolation>(settings[0]);
  if (std::ranges::min(settings) < 0 || std::ranges::max(settings) > 2) bad_input(c.name(), ": no modes ", settings);
  if (mode == Interpolation::cubic && spatial == 3) bad_input(c.name(), ": bicubic sampling needs a 4-D input");

  const Shape outputs = part(grid.shape(), 0, spatial + 1);
  grid = c.b.reshape(grid, {outputs[0], element_count(tail(outputs, 1)), spatial});
  std::vector<GridAxis> axes;
  std::vector<Term> coordinates;
  for (int64_t i = 0; i < spatial; ++i) {
    const GridAxis axis{image.shape()[1 + i], static_cast<Padding>(settings[1]), c.flag("align_corners")};
    c.require(less(0, axis.size), "the input is empty in dimension {}", {2 + i});
    const Term at = axis.pixels({c.b, c.b.select(grid, 2, spatial - 1 - i)});
    axes.push_back(axis);
    coordinates.push_back(mode == Interpolation::cubic ? at : axis.padded(c, at));
  }

  Value samples;
  if (mode == Interpolation::linear && spatial == 2 && image.dtype() == DType::f32) {
    // ATen's weights for an infinite coordinate are NaN.
    const auto points = [&](const Term& at) { return c.b.unsqueeze(at + at * 0, 2); };
    samples = c.b.add(Op::sample_points, {image, points(coordinates[0]), points(coordinates[1])});
  } else {
    samples = gather_samples(c, image, axes, coordinates, mode);
    if (mode == Interpolation::nearest) samples = with_zero_gradient(c, samples, grid);
  }
  samples = c.b.reshape(samples, joined(outputs, {image.shape().back()}));
  return c.carried_as(channels_first(c.b, samples), c.self().dtype());
}

Value affine_grid(Call& c) {
  const Shape size = c.checked_shape(c["size"]);
  if (size.size() != 4 && size.size() != 5) bad_input(c.name(), ": expected 4 or 5 sizes, got ", size.size());
  const int64_t spatial = std::ssize(size) - 2;
  Value theta = widened(c, c.self());
  c.require_rank(theta, 3, 3, "theta");
  if (!is_float(theta.dtype())) bad_input(c.name(), ": expected a floating-point theta, got ", theta.dtype());
  theta = c.with_size(c.with_size(theta, 0, size[0], "matrices"), 1, spatial, "rows in each matrix");
  theta = c.with_size(theta, 2, spatial + 1, "columns in each matrix");

  const Shape shape = joined(joined({size[0]}, tail(size, 2)), {spatial});
  const auto column = [&](int64_t index) {
    const Shape thin = joined(joined({size[0]}, Shape(spatial, 1)), {spatial});
    return Term(c.b, c.b.expand(c.b.reshape(c.b.select(theta, 2, index), thin), shape));
  };
  Term grid = column(spatial);
  for (int64_t i = 0; i < spatial; ++i) {
    const Expr& count = shape[spatial - i];
    const Term steps = (Term(c.b, c.b.iota(count)) * 2 - (count - 1)).to(theta.dtype());
    const Term base = steps / (c.flag("align_corners") ? maximum(count - 1, 1) : count);
    grid = grid + column(i) * c.b.along(base, spatial - i, shape);
  }
  return c.carried_as(grid, c.self().dtype());
}

/// The samples under each output pixel's kernel are laid side by side, and an ordinary convolution steps over them.
Value deformable_convolution(Call& c) {
  const Value weight = widened(c, c.with_static_shape(c["weight"].tensor()));
  Value x = widened(c, c.self());
  Value bias = widened(c, c["bias"].tensor());
  c.require_rank(weight, 4, 4, "the weight");
  c.require_rank(x, 4, 4, "the input");
  c.require_rank(bias, 1, 1, "the bias");
  c.require_float32({x, weight, bias});
  const Shape& filters = weight.shape();
  const int64_t groups = c.integer("groups");
  const int64_t offset_groups = c.integer("offset_groups");
  const Expr channels = filters[1] * groups;
  if (element_count(filters) == 0) unsupported(c.name(), ": an empty weight is not supported");
  if (groups < 1 || offset_groups < 1 || mod(filters[0], groups) != 0 || mod(channels, offset_groups) != 0) {
    bad_input(c.name(), ": ", groups, " groups and ", offset_groups, " groups of offsets do not fit ", filters);
  }
  x = channels_last(c.b, c.with_size(x, 1, channels, "input channels"));
  bias = c.with_size(bias, 0, filters[0], "biases");

  const Ints stride{c.integer("stride_h"), c.integer("stride_w")};
  const Ints padding{c.integer("pad_h"), c.integer("pad_w")};
  const Ints dilation{c.integer("dilation_h"), c.integer("dilation_w")};
  Shape out{x.shape()[0]};
  for (int i = 0; i < 2; ++i) {
    if (stride[i] < 1 || padding[i] < 0 || dilation[i] < 1) {
      bad_input(c.name(), ": invalid window: stride ", stride, ", padding ", padding, ", dilation ", dilation);
    }
    out.push_back(floor_div(x.shape()[1 + i] + 2 * padding[i] - dilation[i] * (filters[2 + i] - 1) - 1, stride[i]) + 1);
    c.require(less(0, out.back()), "an image of {} x {} is too small for a kernel of {} x {}",
              {x.shape()[1], x.shape()[2], filters[2], filters[3]});
  }

  // [n, offset groups × kh × kw × width, h, w] as [n, h, w, kh, kw, offset groups, width].
  const Expr taps = filters[2] * filters[3];
  const auto for_each_tap = [&](const char* name, int64_t width) {
    Value map = widened(c, c[name].tensor());
    c.require_rank(map, 4, 4, join_text("the ", name));
    c.require_float32({x, map});
    const Shape expected{out[0], taps * offset_groups * width, out[1], out[2]};
    for (int axis = 0; axis < 4; ++axis) {
      map = c.with_size(map, axis, expected[axis], join_text("elements in dimension ", axis, " of the ", name));
    }
    const Shape split = joined(out, {offset_groups, filters[2], filters[3], width});
    return c.b.move_axis(c.b.reshape(channels_last(c.b, map), split), 3, 5);
  };
  const Shape points{out[0], out[1] * out[2] * taps, offset_groups};
  const Value offsets = for_each_tap("offset", 2);
  Values operands{x};
  for (int i = 0; i < 2; ++i) {
    const Term offset(c.b, c.b.select(offsets, 6, i));
    const Term regular = index_along(c.b, 1 + i, offset.shape()) * stride[i] - padding[i] +
                         index_along(c.b, 3 + i, offset.shape()) * dilation[i];
    operands.push_back(c.b.reshape(regular.to(DType::f32) + offset, points));
  }
  if (c.flag("use_mask")) operands.push_back(c.b.reshape(for_each_tap("mask", 1), points));

  const Value samples = c.b.reshape(c.b.add(Op::sample_points, operands), {out[0], out[1], out[2] * taps, channels});
  const Value y = c.b.add(Op::conv, {samples, c.b.reshape(weight, {filters[0], filters[1], 1, taps}), bias},
                          ops::Conv{{.stride = ops::pair_of(static_sizes({1, taps})), .groups = groups}});
  return c.carried_as(channels_first(c.b, c.b.reshape(y, joined(out, {filters[0]}))), c.self().dtype());
}

}  // namespace

void add_sampling_rules(Rules& rules) {
  rules.add({"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}, grid_sample);
  rules.add({"affine_grid_generator"}, affine_grid);
  rules.add({"deform_conv2d"}, deformable_convolution);
}

}  // namespace boxwright::import
