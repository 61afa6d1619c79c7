#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {

Graph maximise_logits(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::reduce_max) return std::nullopt;
    const Value scores = beneath_views(operands[0]);
    const Expr compared = element_count(permuted(operands[0].shape(), node.as<ops::Reduce>().axes));
    if (!scores.is(Op::sigmoid) || !less(0, compared).is_true()) return std::nullopt;
    return r.add_like(*scores.node, {r.add_like(node, {r.replay_views(operands[0], scores->operands[0])})});
  });
}

}  // namespace boxwright::passes
