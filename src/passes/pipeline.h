#pragma once

#include "ir/graph.h"

namespace boxwright::passes {

enum class Purpose {
  running,
  differentiating,  // The result has the same gradients too, and every node of it has a derivative.
};

/// Runs the passes. With BOXWRIGHT_VERIFY=1 in the environment, the graph is verified after each.
Graph optimise(const Graph& graph, Purpose purpose = Purpose::running);

/// Whether BOXWRIGHT_VERIFY asks the compiler to check its own work.
bool verification_wanted();

}  // namespace boxwright::passes
