#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {

Graph remove_gradient_marks(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op == Op::detach) return operands[0];
    const auto* extremum = node.attributes.find<ops::Extremum>();
    return extremum && extremum->tie ? std::optional(r.add(node.op, operands)) : std::nullopt;
  });
}

}  // namespace boxwright::passes
