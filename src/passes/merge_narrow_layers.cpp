#include <algorithm>
#include <tuple>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// Up to here, a layer's time is that of reading its input, whatever its width.
constexpr int64_t kWidestMerged = 16;

int64_t width_of(const Node& layer) { return layer.operands[1].shape()[0].as_int().value(); }

/// Convolutions that differ only in their filters, in groups that are narrow enough to merge.
std::map<const Node*, std::vector<const Node*>> find_groups(const Graph& graph) {
  std::map<std::tuple<Value, Attributes, Shape>, std::vector<const Node*>> siblings;
  for (const auto& node : graph.nodes()) {
    if (node->op != Op::conv || node->operands.size() != 3 || node->as<ops::ConvGeometry>().groups != 1 ||
        !node->operands[1]->constant || !node->operands[2]->constant) {
      continue;
    }
    auto& group = siblings[{node->operands[0], node->attributes, tail(node->operands[1].shape(), 1)}];
    int64_t width = width_of(*node);
    for (const Node* member : group) width += width_of(*member);
    if (width <= kWidestMerged) group.push_back(node.get());
  }

  std::map<const Node*, std::vector<const Node*>> groups;
  for (const auto& entry : siblings) {
    for (const Node* member : entry.second) {
      if (entry.second.size() > 1) groups[member] = entry.second;
    }
  }
  return groups;
}

}  // namespace

Graph merge_narrow_layers(const Graph& graph) {
  const auto groups = find_groups(graph);
  std::map<const Node*, Value> pieces;
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (!groups.contains(&node)) return std::nullopt;
    if (!pieces.contains(&node)) {
      Values weights;
      Values biases;
      for (const Node* member : groups.at(&node)) {
        weights.push_back(r.translated(member->operands[1]));
        biases.push_back(r.translated(member->operands[2]));
      }
      const Value bias = r.concat(biases, 0);
      const Value merged = r.add_like(node, {operands[0], r.concat(weights, 0), bias});
      int64_t start = 0;
      for (const Node* member : groups.at(&node)) {
        pieces[member] = r.slice(merged, 3, start, width_of(*member));
        start += width_of(*member);
      }
    }
    return pieces.at(&node);
  });
}

}  // namespace boxwright::passes
