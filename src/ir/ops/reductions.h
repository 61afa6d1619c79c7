// Ops that combine, accumulate or order the elements along an axis.
#pragma once

#include <algorithm>

#include "ir/declaration.h"
#include "ir/term.h"

namespace boxwright::ops {

/// NaN wins in the extremes. Of equal elements, argmax and argmin give the first, counted over all the axes.
struct Reduce {
  Ints axes;  // Ascending.
  BOXWRIGHT_ATTRIBUTES(axes)

  Types infer(const Node& node) const {
    const Value x = node.operands[0];
    const Ints all = axis_range(0, x.rank());
    ensure(std::ranges::is_sorted(axes) && std::ranges::includes(all, axes), "bad axes ", axes);
    Ints kept;
    std::ranges::set_difference(all, axes, std::back_inserter(kept));
    return {{gives_positions(node.op) ? DType::i64 : x.dtype(), permuted(x.shape(), kept)}};
  }

  static bool gives_positions(Op op) { return op == Op::reduce_argmax || op == Op::reduce_argmin; }
};
BOXWRIGHT_OP(reduce_sum, Reduce, "x", kReduction | kInLoops)
BOXWRIGHT_OP(reduce_prod, Reduce, "x", kReduction | kInLoops)
BOXWRIGHT_OP(reduce_max, Reduce, "x", kReduction | kInLoops)
BOXWRIGHT_OP(reduce_min, Reduce, "x", kReduction | kInLoops)
BOXWRIGHT_OP(reduce_argmax, Reduce, "x", kReduction | kInLoops)
BOXWRIGHT_OP(reduce_argmin, Reduce, "x", kReduction | kInLoops)

/// Along the last axis.
struct Cumsum {
  static Types infer(const Values& x) {
    last_size(x[0]);
    return {x[0].type()};
  }
};
BOXWRIGHT_OP(cumsum, Cumsum, "x", kKernel)

/// Each element times all those before it along an axis.
struct Cumprod {
  int64_t axis = 0;
  BOXWRIGHT_ATTRIBUTES(axis)

  Types infer(const Values& x) const {
    expect_axis(x[0], axis);
    return {x[0].type()};
  }

  /// One product for each element, so it takes quadratic time.
  Value formula(Builder& b, const Values& x) const {
    Shape square = x[0].shape();
    square.insert(square.begin() + axis, x[0].shape()[axis]);
    const Term factors(b, b.expand(b.unsqueeze(x[0], axis), square));
    const Term counts = index_along(b, axis + 1, square) <= index_along(b, axis, square);
    return b.add(Op::reduce_prod, {counts.choose(factors, 1)}, Reduce{{axis + 1}});
  }
};
BOXWRIGHT_OP(cumprod, Cumprod, "x", kKernel | kUnsaved)

/// Along the last axis: the k best values in order, and their indices.
struct TopK {
  Expr k;
  bool largest = false;
  BOXWRIGHT_ATTRIBUTES(k, largest)

  Types infer(const Values& x) const {
    last_size(x[0]);
    const Shape shape = joined(part(x[0].shape(), 0, x[0].rank() - 1), {k});
    return {{x[0].dtype(), shape}, {DType::i64, shape}};
  }
};
BOXWRIGHT_OP(top_k, TopK, "x", kKernel)

}  // namespace boxwright::ops
