// The derivatives of `if` and `map`. Forward keeps nothing from within a region: backward's regions compute it again.
#pragma once

#include "ir/graph.h"

namespace boxwright::autodiff {

class Sweep;

/// Takes the gradients of the node's results, and adds to those of its operands.
void pull_back_regions(Sweep& sweep, const Node& node);

/// With the parameters of regions as operands, since only those get gradients and can change from call to call.
Graph with_parameters_outside(const Graph& graph);

}  // namespace boxwright::autodiff
