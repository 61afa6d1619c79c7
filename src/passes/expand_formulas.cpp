#include <set>

#include "ir/formulas.h"
#include "ir/op_table.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// op(reshape(x), numbers...) as reshape(op(x, numbers...)). A loop cannot read through a reshape that merges axes, as
/// a group norm's last one does, so the ReLU after it would otherwise be a loop of its own.
std::optional<Value> before_reshape(Rewriter& r, const Node& node, const Values& operands) {
  if (!operands[0].is(Op::reshape) || r.uses(operands[0]) != 1) return std::nullopt;
  Values inner{operands[0]->operands[0]};
  for (const Value operand : tail(operands, 1)) {
    const auto number = uniform_value(operand);
    if (!number) return std::nullopt;
    inner.push_back(r.full(inner[0].shape(), *number, operand.dtype()));
  }
  return r.reshape(r.add_like(node, inner), operands[0].shape());
}

}  // namespace

Graph expand_formulas(const Graph& graph, const Target& target) {
  const auto can_run = [&](const Node& node) { return has_trait(node.op, kInLoops) || target.has_kernel(node); };
  std::set<Value> formulas;
  Graph expanded = Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) {
    std::optional<Value> formula = can_run(node) ? std::nullopt : build_formula(r, node, operands);
    if (has_trait(node.op, kPointwise) && formulas.contains(operands[0])) formula = before_reshape(r, node, operands);
    if (formula) formulas.insert(*formula);
    return formula;
  });
  // A formula may use ops that need one too.
  return formulas.empty() ? std::move(expanded) : with_formulas(expanded, can_run);
}

}  // namespace boxwright::passes
