#include "autodiff/sweep.h"

#include <algorithm>
#include <utility>

#include "autodiff/control.h"
#include "autodiff/rules.h"
#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/regions.h"

namespace boxwright::autodiff {
namespace {

bool surely_apart(const Node& first, const Node& second) {
  const auto& a = first.as<ops::Slice>();
  const auto& b = second.as<ops::Slice>();
  if (a.axis != b.axis || a.step != b.step) return false;
  const Expr gap = b.start - a.start;
  if (gap.as_int().value_or(0) % a.step != 0) return true;
  return a.step > 0 && either(less_equal(a.size * a.step, gap), less_equal(b.size * a.step, -gap)).is_true();
}

}  // namespace

void Sweep::add(Value value, Value gradient) {
  if (!is_active(value)) return;
  ensure(gradient.type() == value.type(), "a gradient of ", gradient.type(), " for a value of ", value.type());
  const auto [sum, is_first] = sums_.try_emplace(value, gradient);
  if (!is_first) sum->second = b.add(Op::add, {sum->second, gradient});
}

void Sweep::add_scattered(Value value, Value values, const Values& indices, bool from_end) {
  if (!is_active(value)) return;
  const Value so_far = sums_.contains(value) ? sums_.at(value) : b.full_like(value, 0);
  sums_[value] =
      b.add(Op::scatter, joined({so_far, values}, indices), ops::Scatter{.from_end = from_end, .accumulate = true});
}

void Sweep::add_sliced(const Node& slice, Value gradient) {
  const Value value = slice.operands[0];
  if (!std::ranges::all_of(pieces_[value], [&](const Piece& piece) { return surely_apart(*piece.slice, slice); })) {
    add_pieces(value);
  }
  pieces_[value].push_back({&slice, gradient});
}

void Sweep::add_pieces(Value value) {
  const std::vector<Piece> pieces = std::exchange(pieces_[value], {});
  if (pieces.empty()) return;
  Value whole = b.full_like(value, 0);
  for (const auto& [slice, gradient] : pieces) {
    whole = b.add(Op::overwrite, {whole, gradient}, ops::Overwrite::of(slice->as<ops::Slice>(), value.rank()));
  }
  add(value, whole);
}

void Sweep::add_to_filters(Value weight, Value input, Value gradient, const ops::ConvWeightGradient& layer) {
  if (!is_active(weight)) return;
  const Attributes attributes = layer;
  if (filters_ && (filters_->weight != weight || filters_->attributes != attributes)) finish_filters();
  if (!filters_) filters_ = {weight, attributes, {}};
  filters_->pairs.insert(filters_->pairs.end(), {input, gradient});
}

void Sweep::finish_filters() {
  if (const auto filters = std::exchange(filters_, std::nullopt)) {
    const Value gradient = b.add(Op::conv_weight_gradient, filters->pairs, filters->attributes);
    add(filters->weight, b.reshape(gradient, filters->weight.shape()));
  }
}

std::optional<Value> Sweep::take(Value value) {
  add_pieces(value);
  const auto sum = sums_.extract(value);
  return sum ? std::optional(sum.mapped()) : std::nullopt;
}

void Sweep::run(int first, int last) {
  for (int id = last - 1; id >= first; --id) {
    const Node& node = *b.graph.nodes()[id];
    if (filters_ && std::ranges::count(node.operands, filters_->weight) == 0) finish_filters();
    if (node.types.empty() || is_source(node)) continue;
    b.origin = node.origin;
    if (has_regions(node)) {
      pull_back_regions(*this, node);
      continue;
    }
    const auto gradient = take(node.result());
    if (!gradient) continue;
    Pullback pullback(*this, node, *gradient);
    if (const auto rule = all_rules().find(node.op); rule != all_rules().end()) {
      rule->second(pullback);
    } else if (const auto formula = build_formula(b, node, node.operands)) {
      pullback.as_if(*formula);
    } else {
      unsupported(name_of(node.op), ": its gradient is not supported");
    }
  }
  finish_filters();
}

}  // namespace boxwright::autodiff
