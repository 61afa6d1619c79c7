#pragma once

#include "ir/graph.h"

namespace boxwright {

/// `graph`, with a requirement for all that kernels take for granted and types do not show: that no size is negative,
/// that a slice lies within its operand, and the like. A program made from the result stays within its buffers,
/// whoever wrote the graph. A condition that can never hold is an input error at once.
///
/// The importer's graphs need none of this, as it requires what eager does.
Graph with_preconditions(const Graph& graph);

}  // namespace boxwright
