#include "ir/formulas.h"

#include "ir/op_table.h"
#include "ir/ops/reductions.h"
#include "ir/regions.h"

namespace boxwright {
namespace {

Graph with_own_formulas(const Graph& graph, const std::function<bool(const Node&)>& known) {
  Builder b;
  bool changed = false;
  b.graph.outputs = append_graph(b, graph, [&](const Node& node, const Values& operands) -> std::optional<Values> {
    const auto formula = known(node) ? std::nullopt : build_formula(b, node, operands);
    if (!formula) return std::nullopt;
    changed = true;
    return Values{*formula};
  });
  return changed ? with_own_formulas(extract(b.graph, b.graph.outputs, true), known) : std::move(b.graph);
}

}  // namespace

Value summed(Builder& b, Value x, const Ints& axes) {
  return axes.empty() ? x : b.add(Op::reduce_sum, {x}, ops::Reduce{axes});
}

Term mean_over(Builder& b, Value x, const Ints& axes) {
  return Term(b, summed(b, x, axes)) / element_count(permuted(x.shape(), axes));
}

Term spread(Builder& b, Value x, const Ints& axes, const Shape& shape) {
  Shape thin = shape;
  for (const int64_t axis : axes) thin[axis] = 1;
  return {b, b.expand(b.reshape(x, thin), shape)};
}

Graph with_formulas(const Graph& graph, const std::function<bool(const Node&)>& known) {
  return rewrite_all_levels(graph, [&](const Graph& level) { return with_own_formulas(level, known); });
}

}  // namespace boxwright
