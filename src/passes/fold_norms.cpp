#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// `value` as a vector, if it is one repeated over every axis but the last.
std::optional<Value> per_channel(Rewriter& r, Value value) {
  const Expr channels = value.shape().back();
  if (const auto filling = uniform_value(value)) return r.full({channels}, *filling, value.dtype());
  int64_t axis = value.rank() - 1;
  while (true) {
    const Expr& size = value.shape()[axis];
    Shape thin(value.rank(), 1);
    thin[axis] = size;
    if (value.shape() == thin) return r.expand(r.reshape(value, {size}), {channels});
    if (value.is(Op::permute)) {
      axis = value->as<ops::Permute>().order[axis];
    } else if (!value.is(Op::expand)) {
      return std::nullopt;
    }
    value = value->operands[0];
  }
}

/// op(layer, other), as a layer with other weights.
std::optional<Value> fold_into(Rewriter& r, Op op, Value layer, Value other) {
  if (!is_bare_layer(r, layer)) return std::nullopt;
  const auto vector = per_channel(r, other);
  if (!vector) return std::nullopt;
  Values operands = layer->operands;
  Value& weight = operands[1];
  Value& bias = operands[2];
  r.origin = layer->origin;
  if (op == Op::mul || op == Op::div) {
    if (!weight->constant || !(*vector)->constant) return std::nullopt;
    weight = r.add(op, {weight, r.along(*vector, 0, weight.shape())});
  }
  bias = r.add(op, {bias, *vector});
  return r.add_like(*layer.node, operands);
}

}  // namespace

Graph fold_norms(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    const bool commutes = node.op == Op::mul || node.op == Op::add;
    if (!commutes && node.op != Op::div && node.op != Op::sub) return std::nullopt;
    const auto folded = fold_into(r, node.op, operands[0], operands[1]);
    return folded || !commutes ? folded : fold_into(r, node.op, operands[1], operands[0]);
  });
}

}  // namespace boxwright::passes
