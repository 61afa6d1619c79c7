#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {

Graph permute_linear_weights(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, Values operands) -> std::optional<Value> {
    if (node.op != Op::linear) return std::nullopt;
    const Value flat = operands[0];
    const Value weight = operands[1];
    if (!weight->constant || flat.rank() != 2 || !flat.is(Op::reshape) || !flat->operands[0].is(Op::permute)) {
      return std::nullopt;
    }
    const Value map = flat->operands[0];
    const Ints order = map->as<ops::Permute>().order;
    const Shape features = tail(map.shape(), 1);
    if (order[0] != 0 || element_count(features) != weight.shape()[1] || !is_static(features)) return std::nullopt;

    const Value filters = r.reshape(weight, joined({weight.shape()[0]}, features));
    operands[0] = r.reshape(map->operands[0], flat.shape());
    operands[1] = r.reshape(r.permute(filters, inverse_order(order)), weight.shape());
    return r.add_like(node, operands);
  });
}

}  // namespace boxwright::passes
