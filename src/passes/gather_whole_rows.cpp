// torch.gather has an index for every axis, even where the model takes the same rows in each column.
#include "passes/axes.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// Whether each element of `index` is its own position along `axis`.
bool counts_along(Value index, int64_t axis) {
  const Value source = beneath_views(index);
  if (!source.is(Op::iota) || source.shape()[0] != index.shape()[axis]) return false;
  if (source.shape()[0] == 1) return true;
  for (; index != source; index = index->operands[0]) {
    const auto inner = source_axis(index, axis);
    if (!inner) return false;
    axis = *inner;
  }
  return true;
}

/// Indices into `x` that give the same result without the last of them.
std::optional<Values> without_last_index(Rewriter& r, Value x, const Values& indices) {
  const int64_t last = std::ssize(indices) - 1;
  const Shape& shape = indices[0].shape();
  const int64_t axis = std::ssize(shape) - 1;
  if (last < 1 || axis < 1 || shape[axis] != x.shape()[last] || !counts_along(indices[last], axis)) return std::nullopt;
  Values fewer;
  for (const Value index : part(indices, 0, last)) {
    const auto thin = thinned(r, index, axis);
    if (!thin) return std::nullopt;
    fewer.push_back(r.reshape(*thin, part(shape, 0, axis)));
  }
  return fewer;
}

}  // namespace

Graph gather_whole_rows(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::gather) return std::nullopt;
    Values indices = tail(operands, 1);
    while (const auto fewer = without_last_index(r, operands[0], indices)) indices = *fewer;
    return r.add_like(node, joined({operands[0]}, indices));
  });
}

}  // namespace boxwright::passes
