#include "passes/rewriter.h"

#include <utility>

#include "ir/op_table.h"
#include "ir/regions.h"

namespace boxwright::passes {

Graph Rewriter::run(const Graph& old, const Rule& rule, const RegionRule& for_regions) {
  Rewriter rewriter(old, rule, for_regions);
  for (const auto& node : old.nodes()) rewriter.visit(*node);
  Values outputs;
  for (const Value output : old.outputs) outputs.push_back(rewriter.translated(output));
  return extract(rewriter.graph, outputs, true);
}

Value Rewriter::translated(Value old) { return visit(*old.node)[old.index]; }

const Values& Rewriter::visit(const Node& node) {
  std::optional<Values>& results = replacements_[node.id];
  if (results) return *results;
  Values operands;
  for (const Value operand : node.operands) operands.push_back(translated(operand));

  std::string outer_origin = std::exchange(origin, node.origin);
  if (for_regions_ && has_regions(node)) {
    results = for_regions_(*this, node, operands);
  } else {
    const auto replacement = node.types.size() == 1 ? rule_(*this, node, operands) : std::nullopt;
    results = replacement ? Values{*replacement} : graph.add_copy(node, operands).results();
  }
  origin = std::move(outer_origin);
  for (int i = 0; i < std::ssize(*results); ++i) uses_[(*results)[i]] += old_uses_[node.result(i)];
  return *results;
}

Value Rewriter::replay_views(Value views, Value source) {
  return has_trait(views->op, kView) ? add_like(*views.node, {replay_views(views->operands[0], source)}) : source;
}

Value rounded_input(Builder& b, Value layer) {
  const auto& grid = layer->as<ops::Int8Input>().x_grid;
  return grid ? b.add(Op::round_to_grid, {layer->operands[0]}, ops::RoundToGrid{{*grid}}) : layer->operands[0];
}

bool is_bare_layer(const Rewriter& r, Value value) {
  const auto* epilogue = value->attributes.find<ops::Epilogue>();
  return has_trait(value->op, kAffine) && r.uses(value) == 1 && value->operands.size() == 3 &&
         !(epilogue && (epilogue->clamp || epilogue->activation));
}

Value narrowed(Builder& b, Value x, DType type) {
  return x.dtype() != type && x.is(Op::cast) && x->operands[0].dtype() == type ? x->operands[0] : b.cast(x, type);
}

std::optional<double> uniform_number(Value value) {
  const auto filling = uniform_value(value);
  return filling ? filling->as_real() : std::nullopt;
}

}  // namespace boxwright::passes
