// A box's side is often the mean of a distribution over a few bins, written as a softmax and a layer with one output.
// That output would fill one lane of a product's vectors.
#include "ir/formulas.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {

Graph loop_over_expectations(const Graph& graph) {
  constexpr int64_t kMostBins = 32;
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (!ops::is_pointwise_conv(node) || operands.size() != 3 || node.attributes != Attributes(ops::Conv{}) ||
        !beneath_views(operands[0]).is(Op::softmax)) {
      return std::nullopt;
    }
    const Shape& shape = operands[0].shape();
    if (node.types[0].shape[3] != 1 || !less_equal(shape[3], kMostBins).is_true()) return std::nullopt;
    const Term terms = Term(r, operands[0]) * r.expand(r.reshape(operands[1], {shape[3]}), shape);
    return Term(r, r.unsqueeze(summed(r, terms, {3}), 3)) + r.expand(operands[2], node.types[0].shape);
  });
}

}  // namespace boxwright::passes
