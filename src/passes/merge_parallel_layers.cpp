#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

bool is_plain_convolution(const Rewriter& r, Value value) {
  return value.is(Op::conv) && is_bare_layer(r, value) && value->operands[1]->constant &&
         value->as<ops::ConvGeometry>().dilation == ops::Pair{1, 1} && !value->as<ops::Int8Input>().x_grid;
}

/// large + small as one layer, if the taps of `small` are among those of `large`.
std::optional<Value> with_taps_added(Rewriter& r, Value large, Value small) {
  const ops::Pair& padding = large->as<ops::ConvGeometry>().padding;
  if (small->attributes.with(&ops::ConvGeometry::padding, padding) != large->attributes) return std::nullopt;
  const Value weight = large->operands[1];
  const Value taps = small->operands[1];
  Shape starts{0, 0};
  for (int i = 0; i < 2; ++i) {
    const int64_t start = padding[i] - small->as<ops::ConvGeometry>().padding[i];
    if (start < 0 || !less_equal(taps.shape()[2 + i] + start, weight.shape()[2 + i]).is_true()) return std::nullopt;
    starts.emplace_back(start);
  }
  r.origin = large->origin;
  const Value padded = r.add(Op::overwrite, {r.full_like(weight, 0), taps}, ops::Overwrite{starts, Ints(4, 1)});
  return r.add_like(*large.node, {large->operands[0], r.add(Op::add, {weight, padded}),
                                  r.add(Op::add, {large->operands[2], small->operands[2]})});
}

}  // namespace

Graph merge_parallel_layers(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::add || !is_plain_convolution(r, operands[0]) || !is_plain_convolution(r, operands[1]) ||
        operands[0]->operands[0] != operands[1]->operands[0]) {
      return std::nullopt;
    }
    const auto merged = with_taps_added(r, operands[0], operands[1]);
    return merged ? merged : with_taps_added(r, operands[1], operands[0]);
  });
}

}  // namespace boxwright::passes
