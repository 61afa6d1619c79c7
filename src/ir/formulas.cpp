#include "ir/formulas.h"

#include "ir/op_table.h"
#include "ir/ops/reductions.h"

namespace boxwright {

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
  Builder b;
  std::vector<Values> results;
  const auto translated = [&](Values values) {
    for (Value& value : values) value = results[value->id][value.index];
    return values;
  };
  bool changed = false;
  for (const auto& node : graph.nodes()) {
    b.origin = node->origin;
    const Values operands = translated(node->operands);
    const auto formula = known(*node) ? std::nullopt : build_formula(b, *node, operands);
    results.push_back(formula ? Values{*formula} : b.graph.add_copy(*node, operands).results());
    changed = changed || formula;
  }
  b.graph.outputs = translated(graph.outputs);
  return changed ? with_formulas(extract(b.graph, b.graph.outputs, true), known) : std::move(b.graph);
}

}  // namespace boxwright
