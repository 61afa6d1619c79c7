#include "loops/recomputation.h"

#include <algorithm>
#include <array>
#include <span>

#include "ir/op_table.h"

namespace boxwright::loops {
namespace {

using Recomputations = std::vector<std::optional<Recomputation>>;

/// The instructions that a value may cost, by its number of axes. Each axis triples them, so that where a long
/// formula has to be cut, the cut falls on a factor and not on the product of several.
constexpr std::array kBudgets{4, 4, 9, 27, 81, 243};

/// `source` as `reader` sees it at other indices, where its work is shared with nothing else.
Recomputation reindexed(const Node& reader, Value source, const Recomputations& known) {
  const auto& inner = known[source->id];
  if (!inner) return {.source_axes = axis_count(source)};
  return {{{reader.id, inner->cost()}}, inner->source_axes};
}

std::optional<Recomputation> with_operands(Recomputation result, const Node& node, std::span<const Value> operands,
                                           const Recomputations& known) {
  for (const Value operand : operands) {
    const auto& inner = known[operand->id];
    if (!inner) return std::nullopt;
    result.instructions.insert(inner->instructions.begin(), inner->instructions.end());
    result.source_axes = std::max(result.source_axes, inner->source_axes);
  }
  ++result.instructions[node.id];
  const int budget = kBudgets[std::min(axis_count(node.result()), std::ssize(kBudgets) - 1)];
  return result.cost() <= budget ? std::optional(std::move(result)) : std::nullopt;
}

std::optional<Recomputation> recomputation_of(const Node& node, const Recomputations& known) {
  if (node.op == Op::scalar || node.op == Op::iota) return Recomputation{};
  if (has_trait(node.op, kView) && (node.op == Op::expand || known[node.operands[0]->id])) {
    return reindexed(node, node.operands[0], known);
  }
  if (has_trait(node.op, kPointwise) && !has_trait(node.op, kCostly)) {
    return with_operands({}, node, node.operands, known);
  }
  if (node.op == Op::gather && axis_count(node.result()) > axis_count(node.operands[0])) {
    return with_operands(reindexed(node, node.operands[0], known), node, std::span(node.operands).subspan(1), known);
  }
  return std::nullopt;
}

}  // namespace

int Recomputation::cost() const {
  int total = 0;
  for (const auto& [node, count] : instructions) total += count;
  return total;
}

int64_t axis_count(Value value) { return std::ssize(non_unit_axes(value.shape())); }

Recomputations find_recomputations(const Graph& graph) {
  Recomputations known(graph.nodes().size());
  for (const auto& node : graph.nodes()) known[node->id] = recomputation_of(*node, known);
  return known;
}

}  // namespace boxwright::loops
