#include "format/vocabulary.h"

#include "ir/error.h"
#include "ir/formulas.h"
#include "ir/op_table.h"
#include "ir/ops/byte_grid.h"
#include "ir/regions.h"

namespace boxwright::format {

Graph in_file_vocabulary(const Graph& graph) {
  return with_formulas(graph, [](const Node& node) { return !has_trait(node.op, kUnsaved); });
}

void check_vocabulary(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    if (has_trait(node->op, kUnsaved)) bad_input("a saved model cannot hold ", name_of(node->op));
    for (const NamedAttribute& each : node->attributes.named()) {
      if (each.value && !each.is_saved) bad_input(name_of(node->op), " has no attribute '", each.name, "'");
    }
    if (has_trait(node->op, kResidual) && node->operands.size() != 3) bad_input(name_of(node->op), " takes 3 operands");
    for (const Region& region : node->attributes.regions()) check_vocabulary(region.graph());
  }
}

bool rounds_to_grid(const Node& node) {
  const auto* input = node.attributes.find<ops::Int8Input>();
  return node.op == Op::round_to_grid || (input && input->x_grid);
}

int version_for(const Graph& graph) {
  int version = 2;
  for_each_node(graph, [&](const Node& node) {
    if (rounds_to_grid(node) || node.op == Op::blend_bytes) version = 3;
  });
  return version;
}

}  // namespace boxwright::format
