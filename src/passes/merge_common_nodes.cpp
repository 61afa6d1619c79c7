#include <tuple>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {

Graph merge_common_nodes(const Graph& graph) {
  std::map<std::tuple<Op, Values, Attributes>, Value> seen;
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) {
    const auto [entry, is_new] = seen.try_emplace({node.op, operands, node.attributes});
    if (is_new) entry->second = r.graph.add_copy(node, operands).result();
    return entry->second;
  });
}

}  // namespace boxwright::passes
