#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

bool takes_the_first(const Node& node) {
  const auto* slice = node.attributes.find<ops::Slice>();
  return slice && slice->axis == node.operands[0].rank() - 1 && slice->is_prefix();
}

/// For each top_k that is read, the length of the one cut that all its readers make, if there is such a cut.
std::map<const Node*, std::optional<Expr>> find_cuts(const Graph& graph) {
  std::map<const Node*, std::optional<Expr>> cuts;
  for (const auto& node : graph.nodes()) {
    for (const Value operand : node->operands) {
      if (!operand.is(Op::top_k)) continue;
      const auto cut = takes_the_first(*node) ? std::optional(node->as<ops::Slice>().size) : std::nullopt;
      std::optional<Expr>& common = cuts.try_emplace(operand.node, cut).first->second;
      if (common != cut) common.reset();
    }
  }
  for (const Value output : graph.outputs) cuts.erase(output.node);
  return cuts;
}

}  // namespace

Graph limit_sorts(const Graph& graph) {
  const auto cuts = find_cuts(graph);
  std::map<const Node*, Values> limited;
  // The new node takes the place of the first cut, where its length is sure to be known.
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    const Node* sort = node.op == Op::slice ? node.operands[0].node : nullptr;
    const std::optional<Expr> cut = cuts.contains(sort) ? cuts.at(sort) : std::nullopt;
    if (!cut) return std::nullopt;
    if (!limited.contains(sort)) {
      r.origin = operands[0]->origin;
      limited[sort] =
          r.add(Op::top_k, operands[0]->operands, operands[0]->attributes.with(&ops::TopK::k, *cut))->results();
    }
    return limited.at(sort)[node.operands[0].index];
  });
}

}  // namespace boxwright::passes
