// Pieces of graph that the ops' formulas and their derivatives are built from.
#pragma once

#include <functional>

#include "ir/term.h"

namespace boxwright {

Value summed(Builder& b, Value x, const Ints& axes);
Term mean_over(Builder& b, Value x, const Ints& axes);

/// `x`, which lacks `axes`, repeated along them to fill `shape`.
Term spread(Builder& b, Value x, const Ints& axes, const Shape& shape);

/// `graph` with a formula in the place of each node that has one and is not `known`, within formulas too.
Graph with_formulas(const Graph& graph, const std::function<bool(const Node&)>& known);

}  // namespace boxwright
