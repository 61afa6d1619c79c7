#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "passes/target.h"

namespace boxwright::passes {

struct Pass {
  std::string_view name;
  std::function<Graph(const Graph&)> rewrite;
};

/// Passes in the order that they run. Some come twice.
using Pipeline = std::vector<Pass>;

enum class Purpose {
  running,          // The result is ready to be lowered.
  differentiating,  // The result has the same gradients too, and every node of it has a derivative.
  finishing,        // Makes the result of `differentiating` ready to be lowered, once backward is derived from it.
};

/// `target` must outlive the result.
Pipeline pipeline_for(const Target& target, Purpose purpose);

/// An error names the pass. With BOXWRIGHT_VERIFY=1 in the environment, the result is verified.
Graph run_pass(const Pass& pass, const Graph& graph);

Graph run_passes(const Pipeline& pipeline, const Graph& graph);

/// Whether BOXWRIGHT_VERIFY asks the compiler to check its own work.
bool verification_wanted();

}  // namespace boxwright::passes
