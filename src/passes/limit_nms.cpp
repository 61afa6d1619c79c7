#include <algorithm>
#include <set>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// Whether `count` occurs in `e` only within `cleared`, which gains each part that is looked at.
bool only_as_cut(const Expr& e, const Expr& count, std::set<Expr>& cleared) {
  if (!std::ranges::binary_search(e->symbols, count->number.i) || !cleared.insert(e).second) return true;
  return e != count && std::ranges::all_of(e->args, [&](const Expr& arg) { return only_as_cut(arg, count, cleared); });
}

/// The constant k, if nothing can tell the node's result from its first k elements.
std::optional<int64_t> cut_after(const Graph& graph, const Node& nms) {
  const Expr& count = nms.as<ops::Choice>().defines;
  std::set<Expr> sizes;
  for (const auto& node : graph.nodes()) {
    if (std::ranges::count(node->operands, nms.result()) == 0) continue;
    const auto* slice = node->attributes.find<ops::Slice>();
    if (!slice || !slice->is_prefix()) return std::nullopt;
    sizes.insert(slice->size);
  }
  if (sizes.size() != 1 || std::ranges::count(graph.outputs, nms.result()) > 0) return std::nullopt;
  const Expr cut = *sizes.begin();
  if (cut->op != ExprOp::minimum || cut->args[0] != count) return std::nullopt;

  std::set<Expr> cleared{cut};
  for (const auto& node : graph.nodes()) {
    if (node.get() == &nms || !std::ranges::binary_search(node->symbols, count->number.i)) continue;
    for (const Expr& e : node->attributes.all_exprs()) {
      if (!only_as_cut(e, count, cleared)) return std::nullopt;
    }
  }
  return cut->args[1].as_int();
}

}  // namespace

Graph limit_nms(const Graph& graph) {
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    const auto limit = node.op == Op::nms ? cut_after(graph, node) : std::nullopt;
    if (!limit || node.as<ops::Nms>().limit) return std::nullopt;
    return r.add(Op::nms, operands, node.attributes.with(&ops::Nms::limit, limit));
  });
}

}  // namespace boxwright::passes
