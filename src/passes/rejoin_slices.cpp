#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

const ops::Slice* stretch_along(Value piece, int64_t axis) {
  const auto* slice = piece->attributes.find<ops::Slice>();
  return slice && slice->axis == axis && slice->step == 1 ? slice : nullptr;
}

std::optional<Value> rejoin(Rewriter& r, const Node& node, const Values& operands) {
  if (node.op != Op::concat) return std::nullopt;
  const int64_t axis = node.as<ops::Concat>().axis;
  Values pieces;
  for (const Value piece : operands) {
    const ops::Slice* last = pieces.empty() ? nullptr : stretch_along(pieces.back(), axis);
    const ops::Slice* next = stretch_along(piece, axis);
    if (last && next && pieces.back()->operands[0] == piece->operands[0] && last->start + last->size == next->start) {
      pieces.back() = r.slice(piece->operands[0], axis, last->start, last->size + next->size);
    } else {
      pieces.push_back(piece);
    }
  }
  return pieces.size() < operands.size() ? std::optional(r.concat(pieces, axis)) : std::nullopt;
}

}  // namespace

Graph rejoin_slices(const Graph& graph) { return Rewriter::run(graph, rejoin); }

}  // namespace boxwright::passes
