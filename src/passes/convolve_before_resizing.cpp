// conv(concat(resize(a), b)) = resize(conv(a)) + conv(b), with the weight cut in two, since a nearest resize only
// repeats pixels. The sum becomes the second layer's residual, and the concat is not needed.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

constexpr int64_t kChannelAxis = 3;
// With fewer, the products that are saved cost less than resizing the result.
constexpr int64_t kFewestResizedChannels = 16;

/// The resize beneath any crops of `piece`, if it at least doubles both sides.
const Node* enlargement_in(Value piece) {
  while (piece.is(Op::slice) && piece->as<ops::Slice>().axis != kChannelAxis) piece = piece->operands[0];
  if (!piece.is(Op::resize_nearest)) return nullptr;
  const Shape& before = piece->operands[0].shape();
  const auto doubles = [&](int axis) { return less_equal(0, piece.shape()[axis] - before[axis] * 2).is_true(); };
  const bool is_wide = less_equal(kFewestResizedChannels, before[kChannelAxis]).is_true();
  return doubles(1) && doubles(2) && is_wide ? piece.node : nullptr;
}

Value with_crops_of(Rewriter& r, Value piece, Value source) {
  return piece.is(Op::slice) ? r.add_like(*piece.node, {with_crops_of(r, piece->operands[0], source)}) : source;
}

std::optional<Value> convolve_first(Rewriter& r, const Node& node, const Values& operands) {
  // A layer with a grid has its weights rounded as whole rows.
  if (!ops::is_pointwise_conv(node) || operands.size() != 3 || node.as<ops::Int8Input>().x_grid) return std::nullopt;
  const auto [x, weight, bias] = std::tie(operands[0], operands[1], operands[2]);
  const auto& epilogue = node.as<ops::Epilogue>();
  if (!x.is(Op::concat) || x->as<ops::Concat>().axis != kChannelAxis || x->operands.size() < 2 || !weight->constant ||
      epilogue.clamp || epilogue.activation) {
    return std::nullopt;
  }
  // The other pieces must be neighbours, for their weights to be one slice.
  const bool is_first = enlargement_in(x->operands.front()) != nullptr;
  const Value piece = is_first ? x->operands.front() : x->operands.back();
  const Node* resize = enlargement_in(piece);
  if (!resize) return std::nullopt;

  const Value rest =
      r.concat(part(x->operands, is_first ? 1 : 0, x->operands.size() - (is_first ? 0 : 1)), kChannelAxis);
  const Expr& resized_channels = piece.shape()[kChannelAxis];
  const Expr& other_channels = rest.shape()[kChannelAxis];
  if (!less(0, other_channels).is_true()) return std::nullopt;
  const Value small =
      r.add_like(node, {resize->operands[0], r.slice(weight, 1, is_first ? 0 : other_channels, resized_channels),
                        r.full_like(bias, Expr::real(0))});
  const Value enlarged = with_crops_of(r, piece, r.add_like(*resize, {small}));
  const Value large =
      r.add_like(node, {rest, r.slice(weight, 1, is_first ? resized_channels : 0, other_channels), bias});
  return r.add(Op::add, {large, enlarged});
}

}  // namespace

Graph convolve_before_resizing(const Graph& graph) { return Rewriter::run(graph, convolve_first); }

}  // namespace boxwright::passes
