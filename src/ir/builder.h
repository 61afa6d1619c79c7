#pragma once

#include <string>

#include "ir/graph.h"

namespace boxwright {

/// Appends nodes to a graph, leaving out views that change nothing and merging those that follow each other.
class Builder {
 public:
  /// The first result of a new node.
  Value add(Op op, Values operands, Attributes attributes = {});

  Value scalar(const Expr& value, DType dtype);
  Value full(const Shape& shape, const Expr& value, DType dtype);
  Value full_like(Value x, const Expr& value) { return full(x.shape(), value, x.dtype()); }
  Value iota(const Expr& size);
  Value cast(Value x, DType dtype);

  Value reshape(Value x, const Shape& shape);
  Value permute(Value x, const Ints& order);
  /// Adds leading axes and stretches axes of size 1.
  Value expand(Value x, const Shape& shape);
  Value slice(Value x, int64_t axis, const Expr& start, const Expr& size, int64_t step = 1);
  Value concat(const Values& pieces, int64_t axis);

  Value unsqueeze(Value x, int64_t axis);
  /// Takes position `index` of `axis`, and drops the axis.
  Value select(Value x, int64_t axis, const Expr& index);
  Value move_axis(Value x, int64_t from, int64_t to);
  /// The one-axis `x` laid along `axis` of `shape`, and repeated over the others.
  Value along(Value x, int64_t axis, const Shape& shape);

  Graph graph;
  std::string origin;  // Given to each new node.
};

}  // namespace boxwright
