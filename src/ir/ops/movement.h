// Ops that only move elements.
#pragma once

#include <algorithm>

#include "ir/declaration.h"

namespace boxwright::ops {

struct Reshape {
  Shape shape;
  BOXWRIGHT_ATTRIBUTES(shape)

  Expr keeps_count(Value x) const { return equal(element_count(x.shape()), element_count(shape)); }

  Types infer(const Values& x) const {
    ensure(!keeps_count(x[0]).is_false(), "cannot turn ", x[0].shape(), " into ", shape);
    return shaped_like(x[0], shape);
  }

  void require(const Node& node, Preconditions& p) const {
    p.require(keeps_count(node.operands[0]), "the number of elements would change");
  }
};
BOXWRIGHT_OP(reshape, Reshape, "x", kView | kInLoops)

/// Axis i of the result is axis order[i] of x.
struct Permute {
  Ints order;
  BOXWRIGHT_ATTRIBUTES(order)

  Types infer(const Values& x) const {
    ensure(std::ranges::is_permutation(order, axis_range(0, x[0].rank())), order, " is no order of ", x[0].type());
    return shaped_like(x[0], permuted(x[0].shape(), order));
  }
};
BOXWRIGHT_OP(permute, Permute, "x", kView | kInLoops)

/// Stretches axes of size 1.
struct Expand {
  Shape shape;
  BOXWRIGHT_ATTRIBUTES(shape)

  Types infer(const Values& x) const {
    const Shape& from = shape_of_rank(x[0], std::ssize(shape));
    for (size_t i = 0; i < shape.size(); ++i) ensure(from[i] == 1 || from[i] == shape[i], from, " to ", shape);
    return shaped_like(x[0], shape);
  }
};
BOXWRIGHT_OP(expand, Expand, "x", kView | kInLoops)

struct Slice {
  int64_t axis = 0;
  Expr start;
  int64_t step = 1;
  Expr size;
  BOXWRIGHT_ATTRIBUTES(axis, start, step, size)

  bool is_prefix() const { return start == 0 && step == 1; }

  Types infer(const Values& x) const {
    ensure(step != 0 && start->type == ExprType::integer, "expected an integer start and a step other than 0");
    expect_axis(x[0], axis);
    Shape shape = x[0].shape();
    shape[axis] = size;
    return shaped_like(x[0], shape);
  }

  void require(const Node& node, Preconditions& p) const {
    p.require_inside(start, step, size, node.operands[0].shape()[axis]);
  }
};
BOXWRIGHT_OP(slice, Slice, "x", kView | kInLoops)

struct Concat {
  int64_t axis = 0;
  BOXWRIGHT_ATTRIBUTES(axis)

  Types infer(const Values& pieces) const {
    expect_axis(pieces[0], axis);
    Shape shape = pieces[0].shape();
    Expr total = 0;
    for (const Value piece : pieces) {
      shape[axis] = shape_of_rank(piece, std::ssize(shape))[axis];
      expect(piece, pieces[0].dtype(), shape);
      total = total + shape[axis];
    }
    shape[axis] = total;
    return shaped_like(pieces[0], shape);
  }
};
BOXWRIGHT_OP(concat, Concat, "pieces...", kInLoops)

/// x, with a slice along every axis replaced by the patch.
struct Overwrite {
  Shape starts;
  Ints steps;
  BOXWRIGHT_ATTRIBUTES(starts, steps)

  /// What replaces `slice` of a tensor with `rank` axes.
  static Overwrite of(const Slice& slice, int64_t rank) {
    Overwrite overwrite{Shape(rank, 0), Ints(rank, 1)};
    overwrite.starts[slice.axis] = slice.start;
    overwrite.steps[slice.axis] = slice.step;
    return overwrite;
  }

  bool is_unbroken() const { return steps == Ints(steps.size(), 1); }

  Types infer(const Values& operands) const {
    const Value x = operands[0];
    expect(operands[1], x.dtype(), shape_of_rank(operands[1], x.rank()));
    ensure(starts.size() == x.rank() && steps.size() == x.rank(), "expected a start and a step for each axis");
    return {x.type()};
  }

  void require(const Node& node, Preconditions& p) const {
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      p.require_inside(starts[axis], steps[axis], node.operands[1].shape()[axis], node.operands[0].shape()[axis]);
    }
  }
};
BOXWRIGHT_OP(overwrite, Overwrite, "x, patch", kInLoops)

/// (x[a..., b...], an index[s...] for each of a) -> [s..., b...]. Indices are checked as they are used.
struct Gather {
  bool from_end = false;  // A negative index counts from the end.
  BOXWRIGHT_ATTRIBUTES(from_end)

  static Shape picked_shape(Value x, const Values& indices) {
    ensure(std::ssize(indices) <= x.rank(), "too many indices for ", x.type());
    for (const Value index : indices) expect(index, DType::i64, indices[0].shape());
    return joined(indices[0].shape(), tail(x.shape(), std::ssize(indices)));
  }

  static Types infer(const Values& x) { return shaped_like(x[0], picked_shape(x[0], tail(x, 1))); }
};
BOXWRIGHT_OP(gather, Gather, "x, indices...", kInLoops)

/// x, with the values written, or added, to the places that a gather would read.
struct Scatter {
  bool from_end = false;
  bool accumulate = false;
  BOXWRIGHT_ATTRIBUTES(from_end, accumulate)

  static Types infer(const Values& x) {
    expect(x[1], x[0].dtype(), Gather::picked_shape(x[0], tail(x, 2)));
    return {x[0].type()};
  }
};
BOXWRIGHT_OP(scatter, Scatter, "x, values, indices...", kInLoops)

}  // namespace boxwright::ops
