#pragma once

#include "ir/graph.h"

namespace boxwright::passes {

/// Runs every pass. With BOXWRIGHT_VERIFY=1 in the environment, the graph is verified after each.
Graph optimise(const Graph& graph);

/// Whether BOXWRIGHT_VERIFY asks the compiler to check its own work.
bool verification_wanted();

}  // namespace boxwright::passes
