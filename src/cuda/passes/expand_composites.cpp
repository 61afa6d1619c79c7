#include "cuda/passes/epilogue.h"
#include "cuda/passes/passes.h"
#include "ir/formulas.h"
#include "passes/rewriter.h"

namespace boxwright::cuda {
namespace {

using passes::Rewriter;

Term mean_over(Builder& b, Value x, const Ints& axes) {
  return Term(b, summed(b, x, axes)) / element_count(permuted(x.shape(), axes));
}

Value softmax(Builder& b, Value x) {
  const Ints last{x.rank() - 1};
  const Term peak = spread(b, b.add(Op::reduce_max, {x}, {{"axes", last}}), last, x.shape());
  const Term powers = (Term(b, x) - peak).apply(Op::exp);
  return powers / spread(b, summed(b, powers, last), last, x.shape());
}

/// The differences from the mean are computed twice, which is cheaper than storing them.
Value norm(Builder& b, const Node& node, const Values& operands) {
  const Shape& shape = operands[0].shape();
  const int64_t last = operands[0].rank() - 1;
  Shape grouped = shape;
  Ints axes{last};
  if (node.op == Op::group_norm) {
    const Expr& groups = node.attributes.expr("groups");
    grouped = joined(part(shape, 0, last), {groups, floor_div(shape[last], groups)});
    axes = joined(axis_range(1, last), {last + 1});
  }
  const Term x(b, b.reshape(operands[0], grouped));
  const Term mean = mean_over(b, x, axes);
  const auto centred = [&] { return x - spread(b, mean, axes, grouped); };
  const Term differences = centred();
  const Term scale = 1 / (mean_over(b, differences * differences, axes) + node.attributes.expr("epsilon")).sqrt();
  const auto laid = [&](Value vector) { return b.expand(b.reshape(vector, tail(grouped, last)), grouped); };
  const Term result = centred() * spread(b, scale, axes, grouped) * laid(operands[1]) + laid(operands[2]);
  return b.reshape(within_clamp(result, node.attributes), shape);
}

std::optional<Value> expand_attention(Rewriter& r, const Node& node, const Values& operands) {
  return node.op == Op::attention ? std::optional(attention_formula(r, operands, node.attributes)) : std::nullopt;
}

std::optional<Value> expand(Rewriter& r, const Node& node, const Values& operands) {
  switch (node.op) {
    case Op::softmax:
      if (!node.attributes.has("scale")) return softmax(r, operands[0]);
      return softmax(r, Term(r, operands[0]) * node.attributes.expr("scale"));
    case Op::group_norm:
    case Op::layer_norm:
      return norm(r, node, operands);
    case Op::adaptive_avg_pool:
      // With one window, a thread for each output would be too few.
      if (node.attributes.exprs("size") != Shape{1, 1}) return std::nullopt;
      return r.reshape(mean_over(r, operands[0], {1, 2}), node.types[0].shape);
    default:
      return std::nullopt;
  }
}

}  // namespace

Graph expand_composites(const Graph& graph) { return Rewriter::run(Rewriter::run(graph, expand_attention), expand); }

}  // namespace boxwright::cuda
