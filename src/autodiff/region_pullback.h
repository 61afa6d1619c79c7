#pragma once

#include <functional>
#include <map>

#include "ir/builder.h"

namespace boxwright::autodiff {

/// Gives the value that stands for a region's argument, or for the gradient of its result, of this index and type.
using ValueFor = std::function<Value(int64_t index, const Type& type)>;

/// A region's graph, to be run a second time. Its checks have passed by then, and are left out. It is unsupported for
/// it to draw random numbers, which would not be forward's.
Graph to_repeat(const Region& region);

/// Appends the nodes of `region`, on other arguments, and gives its results.
Values append_region(Builder& b, const Graph& region, const ValueFor& argument);

/// Appends what computes the gradients of a region's `wanted` arguments from those of its `seeded` results. Gives them
/// by index, without those that the results do not depend on.
std::map<int64_t, Value> append_pullback(Builder& b, const Region& region, const Ints& wanted, const Ints& seeded,
                                         const ValueFor& argument, const ValueFor& seed);

}  // namespace boxwright::autodiff
