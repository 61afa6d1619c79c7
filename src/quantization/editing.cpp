#include "quantization/editing.h"

#include <set>

#include "ir/ops.h"
#include "ir/regions.h"

namespace boxwright::quantization {

Graph edited(const Graph& graph, const Edit& edit) {
  Builder b;
  const auto within = [&](const Graph& region) { return edited(region, edit); };
  const Values outputs = append_graph(b, graph, [&](const Node& node, const Values& operands) -> std::optional<Values> {
    return has_regions(node) ? add_with_regions(b, node.op, operands, with_regions(node, within))
                             : edit(b, node, operands);
  });
  return extract(b.graph, outputs, true);
}

Value add_parameter(Builder& b, const OpenModel& model, int64_t index) {
  const format::Weight& weight = model.saved.weights[index];
  return b.add(Op::parameter, {}, ops::Parameter{{index, weight.dtype, {weight.shape.begin(), weight.shape.end()}}});
}

Value add_scaled(Builder& b, const OpenModel& model, Value x, std::optional<int64_t> scales, int64_t axis) {
  return scales ? b.add(Op::mul, {x, b.along(add_parameter(b, model, *scales), axis, x.shape())}) : x;
}

Value add_widened(Builder& b, const OpenModel& model, int64_t narrow, std::optional<int64_t> scales, int64_t axis) {
  return add_scaled(b, model, b.cast(add_parameter(b, model, narrow), DType::f32), scales, axis);
}

OpenModel without_unused_weights(const OpenModel& model) {
  std::set<int64_t> used;
  for_each_node(model.saved.graph, [&](const Node& node) {
    if (node.op == Op::parameter) used.insert(node.as<ops::Source>().index);
  });
  OpenModel result = model.with_graph({});
  result.saved.weights.clear();
  result.parameters.clear();
  std::map<int64_t, int64_t> indices;
  for (int64_t i = 0; i < std::ssize(model.parameters); ++i) {
    const std::string& name = model.saved.weights[i].name;
    if (used.contains(i) || model.saved.properties.contains(name)) {
      indices[i] = result.add_weight(name, model.parameters[i]);
    }
  }
  result.saved.graph =
      edited(model.saved.graph, [&](Builder& b, const Node& node, const Values&) -> std::optional<Values> {
        if (node.op != Op::parameter) return std::nullopt;
        return Values{add_parameter(b, result, indices.at(node.as<ops::Source>().index))};
      });
  return result;
}

}  // namespace boxwright::quantization
