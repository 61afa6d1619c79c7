#include "ir/op_table.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// gather(permute(conv(x)), arange(n), channels): one channel of each image, which takes one filter for each.
std::optional<Value> with_chosen_filters(Rewriter& r, const Node& gather, Value source, const Values& indices) {
  const Value layer = source.is(Op::permute) ? source->operands[0] : source;
  if (indices.size() != 2 || !layer.is(Op::conv) || !ops::is_pointwise_conv(*layer.node) || !is_bare_layer(r, layer) ||
      source == layer || source->as<ops::Permute>().order != Ints{0, 3, 1, 2} || !indices[0].is(Op::iota) ||
      indices[0].shape()[0] != layer.shape()[0]) {
    return std::nullopt;
  }
  r.origin = layer->origin;
  const Value x = rounded_input(r, layer);
  const Value weight = layer->operands[1];
  const Value filters = r.add_like(gather, {r.reshape(weight, part(weight.shape(), 0, 2)), indices[1]});
  const Value spread = r.expand(r.reshape(filters, {x.shape()[0], 1, 1, x.shape()[3]}), x.shape());
  const Value sums = r.add(Op::reduce_sum, {r.add(Op::mul, {x, spread})}, ops::Reduce{{3}});
  return r.add(Op::add, {sums, r.along(r.add_like(gather, {layer->operands[2], indices[1]}), 0, sums.shape())});
}

bool serves_one_reader(const Rewriter& r, Value value) {
  while (r.uses(value) == 1 && has_trait(value->op, kView) && !value.is(Op::expand)) value = value->operands[0];
  return r.uses(value) == 1 && !has_trait(value->op, kView);
}

/// The gather of `views`, with what lies beneath them replaced by `source`.
Value hoist(Rewriter& r, const Node& gather, Value views, Value source, const Values& indices) {
  if (has_trait(source->op, kPointwise) && source->operands.size() == 1 && r.uses(source) == 1) {
    return r.add_like(*source.node, {hoist(r, gather, views, source->operands[0], indices)});
  }
  const Value viewed = r.replay_views(views, source);
  const auto chosen = with_chosen_filters(r, gather, viewed, indices);
  return chosen ? *chosen : r.add_like(gather, joined({viewed}, indices));
}

}  // namespace

Graph hoist_gathers(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::gather || operands[0]->constant || !serves_one_reader(r, operands[0])) return std::nullopt;
    return hoist(r, node, operands[0], beneath_views(operands[0]), tail(operands, 1));
  });
}

}  // namespace boxwright::passes
