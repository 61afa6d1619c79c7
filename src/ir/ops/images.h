// Pooling, resizing and sampling of channels-last images, x[n,h,w,c].
#pragma once

#include "ir/declaration.h"
#include "ir/formulas.h"
#include "ir/ops/movement.h"

namespace boxwright::ops {

inline Types resized_type(Value x, const ExprPair& size) {
  const Shape& shape = shape_of_rank(x, 4);
  return shaped_like(x, {shape[0], size[0], size[1], shape[3]});
}

struct PoolWindow {
  Pair kernel{1, 1};
  Pair stride{1, 1};
  Pair padding{0, 0};
  Pair dilation{1, 1};
  BOXWRIGHT_ATTRIBUTES(kernel, stride, padding, dilation)

  void require(const ExprPair& size, Preconditions& p) const {
    p.require_range("kernel", kernel, 1);
    p.require_range("stride", stride, 1);
    p.require_range("padding", padding, 0);
    p.require_range("dilation", dilation, 1);
    for (int i = 0; i < 2; ++i) {
      p.require(less_equal((size[i] - 1) * stride[i], kMostElements), "the windows reach too far");
    }
  }
};

struct MaxPool {
  ExprPair size;
  PoolWindow window;
  BOXWRIGHT_ATTRIBUTES(size, window)

  Types infer(const Values& x) const { return resized_type(x[0], size); }
  void require(const Node&, Preconditions& p) const { window.require(size, p); }
};
BOXWRIGHT_OP(max_pool, MaxPool, "x", kKernel)

/// (x[n,h,w,c], gradient[n,h',w',c]) -> [n,h,w,c]
struct MaxPoolGradient {
  PoolWindow window;
  BOXWRIGHT_ATTRIBUTES(window)

  static Types infer(const Values& operands) {
    const Shape& x = shape_of_rank(operands[0], 4);
    const Shape& gradient = shape_of_rank(operands[1], 4);
    expect(operands[1], operands[0].dtype(), {x[0], gradient[1], gradient[2], x[3]});
    return {operands[0].type()};
  }
};
BOXWRIGHT_OP(max_pool_gradient, MaxPoolGradient, "x, gradient", kKernel | kUnsaved)

struct AvgPool {
  ExprPair size;
  PoolWindow window;
  bool count_padding = false;
  std::optional<int64_t> divisor;  // In the place of the count.
  BOXWRIGHT_ATTRIBUTES(size, window, count_padding, divisor)

  Types infer(const Values& x) const { return resized_type(x[0], size); }

  void require(const Node&, Preconditions& p) const {
    window.require(size, p);
    p.require_known(window.dilation == Pair{1, 1}, "an average has no dilation");
  }
};
BOXWRIGHT_OP(avg_pool, AvgPool, "x", kKernel)

struct AdaptiveAvgPool {
  ExprPair size;
  BOXWRIGHT_ATTRIBUTES(size)

  bool is_global() const { return size == ExprPair{1, 1}; }

  Types infer(const Values& x) const { return resized_type(x[0], size); }

  std::optional<Value> formula(Builder& b, const Values& x) const {
    if (!is_global()) return std::nullopt;
    return b.reshape(mean_over(b, x[0], {1, 2}), infer(x)[0].shape);
  }
};
BOXWRIGHT_OP(adaptive_avg_pool, AdaptiveAvgPool, "x", kKernel)

struct Resizing {
  ExprPair size;
  ExprPair scales;  // The factors that the model gave, or 0 where they follow from the sizes.
  BOXWRIGHT_ATTRIBUTES(size, scales)
};

struct ResizeNearest {
  Resizing resizing;
  bool exact = false;  // PyTorch's "nearest-exact".
  BOXWRIGHT_ATTRIBUTES(resizing, exact)

  Types infer(const Values& x) const { return resized_type(x[0], resizing.size); }
};
BOXWRIGHT_OP(resize_nearest, ResizeNearest, "x", kKernel)

struct ResizeBilinear {
  Resizing resizing;
  bool align_corners = false;
  BOXWRIGHT_ATTRIBUTES(resizing, align_corners)

  Types infer(const Values& x) const { return resized_type(x[0], resizing.size); }
};
BOXWRIGHT_OP(resize_bilinear, ResizeBilinear, "x", kKernel)

/// (x[c,h,w], rows[h'], row_weights[h'], columns[w'], column_weights[w']) -> [c,h',w']
/// Planes of bytes, resized in OpenCV's fixed point. Each new row blends the old one that it names with the next, which
/// gets its weight. Rows and weights are clamped to their ranges. Columns are likewise.
struct BlendBytes {
  static constexpr int64_t kWhole = 2048;  // The two weights of a blend add up to this.

  static Types infer(const Values& operands) {
    const Shape& x = shape_of_rank(operands[0], 3);
    expect(operands[0], DType::u8, x);
    const Expr& height = last_size(operands[1]);
    const Expr& width = last_size(operands[3]);
    for (int i = 1; i < 5; ++i) expect(operands[i], DType::i32, {i < 3 ? height : width});
    return shaped_like(operands[0], {x[0], height, width});
  }

  static void require(const Node& node, Preconditions& p) {
    const Shape& x = node.operands[0].shape();
    p.require(both(less(0, x[1]), less(0, x[2])), "an empty image cannot be resized");
  }

  static Value formula(Builder& b, const Values& operands) {
    const Shape shape = infer(operands)[0].shape;
    const auto along = [&](int axis, int part) { return Term(b, b.along(operands[2 * axis - 1 + part], axis, shape)); };
    const auto place = [&](int axis, int64_t next) {
      return (along(axis, 0).to(DType::i64) + next).at_least(0).at_most(operands[0].shape()[axis] - 1);
    };
    const auto weight = [&](int axis, int64_t next) {
      const Term second = along(axis, 1).at_least(0).at_most(kWhole);
      return next == 1 ? second : kWhole - second;
    };
    const auto weighted_row = [&](int64_t y) {
      const auto weighted_pixel = [&](int64_t x) {
        const Values source{operands[0], index_along(b, 0, shape), place(1, y), place(2, x)};
        return Term(b, b.add(Op::gather, source, Gather{})).to(DType::i32) * weight(2, x);
      };
      return ((weighted_pixel(0) + weighted_pixel(1)).floor_div(16) * weight(1, y)).floor_div(65536);
    };
    return (weighted_row(0) + weighted_row(1) + 2).floor_div(4).to(DType::u8);
  }
};
BOXWRIGHT_OP(blend_bytes, BlendBytes, "x, rows, row_weights, columns, column_weights", kKernel)

/// (x[n,h,w,c], rows[n,p,g], columns[n,p,g], gains[n,p,g]) -> [n,p,c]
/// Bilinear samples at pixel coordinates, with zeros around the image. Each of g groups of channels has its own points.
struct SamplePoints {
  static Types infer(const Values& operands) {
    const Shape& x = shape_of_rank(operands[0], 4);
    const Shape& points = shape_of_rank(operands[1], 3);
    for (const Value operand : tail(operands, 1)) expect_floats(operand, {x[0], points[1], points[2]});
    return shaped_like(operands[0], {x[0], points[1], x[3]});
  }

  static void require(const Node& node, Preconditions& p) {
    p.require_divisor(node.operands[1].shape()[2], node.operands[0].shape()[3],
                      "the groups do not divide the channels");
  }
};
BOXWRIGHT_OP(sample_points, SamplePoints, "x, rows, columns, gains?", kKernel)

/// (x[n,t,g,c], rows[n,g,q,p], columns[n,g,q,p], gains[n,g,q,p], addend[n,q,g,c]) -> [n,q,g,c]
/// One level of deformable attention: for each query and group, the sum of p samples like those of `sample_points`.
/// The image lies among the t tokens, row by row.
struct SumSamples {
  Expr start;  // The token of its first pixel.
  ExprPair size;
  BOXWRIGHT_ATTRIBUTES(start, size)

  static Types infer(const Values& operands) {
    const Shape& x = shape_of_rank(operands[0], 4);
    const Shape& points = shape_of_rank(operands[1], 4);
    for (const Value operand : part(operands, 1, 4)) expect_floats(operand, {x[0], x[2], points[2], points[3]});
    const Shape shape{x[0], points[2], x[2], x[3]};
    for (const Value addend : tail(operands, 4)) expect_floats(addend, shape);
    return shaped_like(operands[0], shape);
  }

  void require(const Node& node, Preconditions& p) const {
    for (const Expr& side : size) {
      p.require_integer(side);
      p.require(less_equal(0, side), "an image's side is negative");
    }
    p.require_inside(start, 1, size[0] * size[1], node.operands[0].shape()[1]);
  }

  Value formula(Builder& b, const Values& operands) const {
    const Shape& x = operands[0].shape();
    const Shape& points = operands[1].shape();
    Values sampling{
        b.reshape(b.slice(operands[0], 1, start, size[0] * size[1]), {x[0], size[0], size[1], x[2] * x[3]})};
    for (const Value operand : part(operands, 1, 4)) {
      sampling.push_back(b.reshape(b.move_axis(operand, 1, 3), {x[0], points[2] * points[3], x[2]}));
    }
    const Value samples = b.reshape(b.add(Op::sample_points, sampling), {x[0], points[2], points[3], x[2], x[3]});
    const Value sums = summed(b, samples, {2});
    return operands.size() > 4 ? b.add(Op::add, {operands[4], sums}) : sums;
  }
};
BOXWRIGHT_OP(sum_samples, SumSamples, "x, rows, columns, gains, addend?", kKernel | kUnsaved)

}  // namespace boxwright::ops
