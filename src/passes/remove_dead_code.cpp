#include "passes/passes.h"

namespace boxwright::passes {

Graph remove_dead_code(const Graph& graph) { return extract(graph, graph.outputs, true); }

}  // namespace boxwright::passes
