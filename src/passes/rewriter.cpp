#include "passes/rewriter.h"

namespace boxwright::passes {

Graph Rewriter::run(const Graph& old, const Rule& rule) {
  Rewriter rewriter;
  std::map<Value, int> old_uses = old.use_counts();
  std::vector<Values> replacements(old.nodes().size());
  const auto translated = [&](Values values) {
    for (Value& value : values) value = replacements[value->id][value.index];
    return values;
  };

  for (const auto& node : old.nodes()) {
    const Values operands = translated(node->operands);
    rewriter.origin = node->origin;
    const auto replacement = node->types.size() == 1 ? rule(rewriter, *node, operands) : std::nullopt;
    Values& results = replacements[node->id];
    results = replacement ? Values{*replacement} : rewriter.graph.add_copy(*node, operands).results();
    for (int i = 0; i < std::ssize(results); ++i) rewriter.uses_[results[i]] += old_uses[node->result(i)];
  }
  return extract(rewriter.graph, translated(old.outputs), true);
}

std::optional<double> uniform_number(Value value) {
  const auto filling = uniform_value(value);
  return filling ? filling->as_real() : std::nullopt;
}

}  // namespace boxwright::passes
