#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace boxwright::passes {

enum class Purpose {
  running,
  differentiating,  // The result has the same gradients too, and every node of it has a derivative.
};

/// Runs the passes. With BOXWRIGHT_VERIFY=1 in the environment, the graph is verified after each.
Graph optimise(const Graph& graph, Purpose purpose = Purpose::running);

/// The passes that `optimise` runs, in order. Some come twice.
std::vector<std::string_view> pass_names(Purpose purpose);

/// One step of `optimise`.
Graph run_pass(std::string_view name, const Graph& graph);

/// Whether BOXWRIGHT_VERIFY asks the compiler to check its own work.
bool verification_wanted();

}  // namespace boxwright::passes
