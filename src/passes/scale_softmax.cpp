#include <cmath>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {

Graph scale_softmax(const Graph& graph, const Target& target) {
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::softmax || node.as<ops::Softmax>().scale) return std::nullopt;
    const Value product = operands[0];
    if (!product.is(Op::mul) || r.uses(product) != 1 || !target.can_fuse(Fusion::scale, node)) return std::nullopt;
    for (const int side : {0, 1}) {
      const auto number = uniform_number(product->operands[side]);
      if (!number || !std::isfinite(*number)) continue;
      return r.add(Op::softmax, {product->operands[1 - side]}, ops::Softmax{number});
    }
    return std::nullopt;
  });
}

}  // namespace boxwright::passes
