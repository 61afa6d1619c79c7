#include "ir/op_table.h"
#include "passes/axes.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// Whether an overwrite replaces one unbroken stretch of `axis`, and the whole of every other axis.
bool replaces_a_stretch(Value overwrite, int64_t axis) {
  Shape whole = overwrite->operands[1].shape();
  whole[axis] = overwrite.shape()[axis];
  return whole == overwrite.shape() && overwrite->as<ops::Overwrite>().is_unbroken();
}

bool surely_in_order(const Expr& first, const Expr& second) { return (second - first).as_int().value_or(-1) >= 0; }

Value slice(Rewriter& r, Value x, int64_t axis, const Expr& start, const Expr& size, int64_t step);

/// The slice, if it lies within one piece of a concatenation that `x` is, or is a reshape or a permute of.
std::optional<Value> from_one_piece(Rewriter& r, Value x, int64_t axis, const Expr& start, const Expr& size) {
  if (x.is(Op::concat) && x->as<ops::Concat>().axis == axis) {
    Expr offset = 0;
    for (const Value piece : x->operands) {
      const Expr end = offset + piece.shape()[axis];
      if (surely_in_order(offset, start) && surely_in_order(start + size, end)) {
        return slice(r, piece, axis, start - offset, size, 1);
      }
      offset = end;
    }
  }
  if (x.is(Op::expand) || !beneath_views(x).is(Op::concat)) return std::nullopt;
  const auto inner = source_axis(x, axis);
  const auto piece = inner ? from_one_piece(r, x->operands[0], *inner, start, size) : std::nullopt;
  if (!piece) return std::nullopt;
  Shape shape = x.shape();
  shape[axis] = size;
  return x.is(Op::permute) ? r.permute(*piece, x->as<ops::Permute>().order) : r.reshape(*piece, shape);
}

Value slice(Rewriter& r, Value x, int64_t axis, const Expr& start, const Expr& size, int64_t step) {
  if (const auto* inner = x->attributes.find<ops::Slice>(); inner && inner->axis == axis) {
    return slice(r, x->operands[0], axis, inner->start + start * inner->step, size, step * inner->step);
  }
  if (const auto piece = step == 1 ? from_one_piece(r, x, axis, start, size) : std::nullopt) return *piece;
  // Code that works in place on each image of a batch then never touches the others.
  if (x.is(Op::overwrite) && step == 1 && replaces_a_stretch(x, axis)) {
    const Value piece = x->operands[1];
    const Expr offset = x->as<ops::Overwrite>().starts[axis];
    if (offset == start && piece.shape()[axis] == size) return piece;
    if (surely_in_order(start + size, offset) || surely_in_order(offset + piece.shape()[axis], start)) {
      return slice(r, x->operands[0], axis, start, size, step);
    }
  }
  return r.slice(x, axis, start, size, step);
}

std::optional<Value> simplify(Rewriter& r, const Node& node, const Values& operands) {
  const Shape& shape = node.types[0].shape;
  if (has_trait(node.op, kView)) {
    if (const auto filling = uniform_value(operands[0])) return r.full(shape, *filling, operands[0].dtype());
  }
  switch (node.op) {
    case Op::reshape:
      return r.reshape(operands[0], shape);
    case Op::permute:
      return r.permute(operands[0], node.as<ops::Permute>().order);
    case Op::expand:
      return r.expand(operands[0], shape);
    case Op::slice: {
      const auto& [axis, start, step, size] = node.as<ops::Slice>();
      return slice(r, operands[0], axis, start, size, step);
    }
    case Op::overwrite:
      if (operands[1].shape() == shape && node.as<ops::Overwrite>().is_unbroken()) return operands[1];
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace

Graph simplify_views(const Graph& graph) { return Rewriter::run(graph, simplify); }

}  // namespace boxwright::passes
