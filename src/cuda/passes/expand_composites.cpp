#include "cuda/passes/passes.h"
#include "ir/formulas.h"

namespace boxwright::cuda {

// The GPU has no kernel for an op that has a formula. With one window, a pool would have too few threads.
Graph expand_composites(const Graph& graph) {
  return with_formulas(graph, [](const Node&) { return false; });
}

}  // namespace boxwright::cuda
