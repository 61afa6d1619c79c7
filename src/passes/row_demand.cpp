#include "passes/row_demand.h"

#include <algorithm>
#include <set>

#include "ir/op_table.h"
#include "ir/ops.h"
#include "passes/axes.h"

namespace boxwright::passes {
namespace {

bool surely_at_most(const Expr& size, const Expr& limit) {
  if (size == limit || less_equal(size, limit).is_true()) return true;
  if (size.is_symbol()) return size->bound && surely_at_most(*size->bound, limit);
  const auto fits = [&](const Expr& side) { return surely_at_most(side, limit); };
  return size->op == ExprOp::minimum && std::ranges::any_of(size->args, fits);
}

bool picks_no_more_than_all(const Node& gather) {
  const Values indices = tail(gather.operands, 1);
  const Expr picked = element_count(indices[0].shape());
  const Expr all = element_count(part(gather.operands[0].shape(), 0, std::ssize(indices)));
  return surely_at_most(picked, all) || std::ranges::any_of(indices, [&](Value index) {
           const Value best = beneath_views(index);
           return best.is(Op::top_k) && element_count(best.shape()) == picked &&
                  element_count(best->operands[0].shape()) == all;
         });
}

bool is_all_zeros(Value index) {
  const Value source = beneath_views(index);
  return (source.is(Op::iota) && source.shape()[0] == 1) || uniform_value(index) == Expr(0);
}

bool is_picked(const WantedRows& rows, int64_t axis) { return std::ranges::count(rows.axes, axis) > 0; }

/// Whether it makes each vector along its last axis from that of its first operand.
bool works_on_vectors(const Node& node, const WantedRows& rows) {
  // Picking whole images would copy all their wide inputs, which costs about as much as the layer.
  if (ops::is_pointwise_conv(node)) return rows.axes != Ints{0};
  return node.op == Op::linear || node.op == Op::softmax || node.op == Op::layer_norm;
}

/// The axes of its operands that the wanted axes of `node` come from, if it treats the rows separately.
std::optional<Ints> operand_axes(const Node& node, const WantedRows& rows) {
  const Value result = node.result();
  const auto unless = [&](bool mixes_rows) { return mixes_rows ? std::nullopt : std::optional(rows.axes); };
  if (has_trait(node.op, kPointwise) || node.op == Op::round_to_grid || node.op == Op::concat) return rows.axes;
  if (works_on_vectors(node, rows)) return unless(is_picked(rows, result.rank() - 1));
  if (node.op == Op::slice) return unless(is_picked(rows, node.as<ops::Slice>().axis));
  if (node.op == Op::overwrite) {
    return unless(std::ranges::any_of(rows.axes, [&](int64_t axis) {
      return node.operands[1].shape()[axis] != result.shape()[axis] || node.as<ops::Overwrite>().steps[axis] != 1;
    }));
  }
  if (has_trait(node.op, kReduction)) {
    Ints kept = axis_range(0, node.operands[0].rank());
    std::erase_if(kept, [&](int64_t axis) { return std::ranges::binary_search(node.as<ops::Reduce>().axes, axis); });
    return permuted(kept, rows.axes);
  }
  if (node.op != Op::reshape && node.op != Op::permute) return std::nullopt;
  Ints axes;
  for (const int64_t axis : rows.axes) {
    const auto inner = source_axis(result, axis);
    if (!inner) return std::nullopt;
    axes.push_back(*inner);
  }
  return axes;
}

}  // namespace

std::optional<int64_t> list_along(const Node& node, const WantedRows& rows) {
  if (node.op != Op::concat || !is_picked(rows, node.as<ops::Concat>().axis)) return std::nullopt;
  return std::ranges::find(rows.axes, node.as<ops::Concat>().axis) - rows.axes.begin();
}

RowDemand::RowDemand(const Graph& graph) {
  std::map<Value, std::optional<WantedRows>> wanted;  // Nothing stands for all rows.
  const auto want = [&](Value value, const std::optional<WantedRows>& rows) {
    auto& so_far = wanted.try_emplace(value, rows).first->second;
    if (so_far != rows) so_far.reset();
  };
  for (const Value output : graph.outputs) want(output, std::nullopt);

  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    const auto rows = node.types.size() == 1 && !node.constant ? wanted[node.result()] : std::nullopt;
    OperandRows needs(node.operands.size());
    if (const auto narrow = rows ? rows_for(node, *rows) : std::nullopt) {
      needs = narrowed_[&node] = *narrow;
    } else if (node.op == Op::gather) {
      needs[0] = rows_gathered(node, {});
      if (needs[0]) asked_[&node] = *needs[0];
    }
    for (size_t i = 0; i < needs.size(); ++i) want(node.operands[i], needs[i]);
  }
  keep_what_saves_work(graph, wanted);
}

std::optional<WantedRows> RowDemand::asked_by(const Node& gather) const {
  return asked_.contains(&gather) ? std::optional(asked_.at(&gather)) : std::nullopt;
}

const std::vector<std::optional<WantedRows>>* RowDemand::narrowing(Value value) const {
  return narrowed_.contains(value.node) ? &narrowed_.at(value.node) : nullptr;
}

const RowChoice* RowDemand::shared(RowChoice choice) {
  const auto found = std::ranges::find(choices_, choice);
  return found != choices_.end() ? &*found : &choices_.emplace_back(std::move(choice));
}

std::optional<WantedRows> RowDemand::rows_gathered(const Node& gather, RowChoice choice) {
  const Values indices = tail(gather.operands, 1);
  const Shape indexed = part(gather.operands[0].shape(), 0, std::ssize(indices));
  const Ints axes = non_unit_axes(indexed);
  // An axis of size 1 gets no list, so its index must be one that needs no check.
  for (size_t axis = 0; axis < indexed.size(); ++axis) {
    if (indexed[axis] == 1 && !is_all_zeros(indices[axis])) return std::nullopt;
  }
  if (axes.empty() || !picks_no_more_than_all(gather)) return std::nullopt;
  choice.indices = permuted(indices, axes);
  choice.from_end = gather.as<ops::Gather>().from_end;
  return WantedRows{shared(std::move(choice)), axes};
}

std::optional<RowDemand::OperandRows> RowDemand::rows_for(const Node& node, const WantedRows& rows) {
  OperandRows needs(node.operands.size());
  if (node.op == Op::gather) {
    if (!std::ranges::is_permutation(rows.axes, non_unit_axes(node.operands[1].shape()))) return std::nullopt;
    needs[0] = rows_gathered(node, {.kind = RowChoice::Kind::composed, .outer = rows.choice, .axes = rows.axes});
    return needs[0] ? std::optional(needs) : std::nullopt;
  }
  if (const auto list = list_along(node, rows)) return rows_of_pieces(node, rows, *list);

  const auto axes = operand_axes(node, rows);
  if (!axes) return std::nullopt;
  std::ranges::fill(needs, WantedRows{rows.choice, *axes});
  if (has_trait(node.op, kAffine)) needs[1] = needs[2] = std::nullopt;
  return needs;
}

std::optional<RowDemand::OperandRows> RowDemand::rows_of_pieces(const Node& concat, const WantedRows& rows,
                                                                int64_t list) {
  OperandRows needs;
  Expr start = 0;
  for (const Value piece : concat.operands) {
    const Expr& length = piece.shape()[rows.axes[list]];
    if (!less(0, length).is_true()) return std::nullopt;  // It might have no row to stand in.
    const Shape stretch{start, length, concat.types[0].shape[rows.axes[list]]};
    const RowChoice choice{.kind = RowChoice::Kind::in_piece, .outer = rows.choice, .list = list, .stretch = stretch};
    needs.push_back(WantedRows{shared(choice), rows.axes});
    start = start + length;
  }
  return needs;
}

// A gather's loop already computes views and pointwise ops for its rows alone, so those are no reason to move it.
void RowDemand::keep_what_saves_work(const Graph& graph, const std::map<Value, std::optional<WantedRows>>& wanted) {
  const auto is_picked_from = [&](Value value) { return wanted.contains(value) && wanted.at(value).has_value(); };
  const auto uses = graph.use_counts();
  std::set<Value> saving;
  for (const auto& node : graph.nodes()) {
    if (node->types.size() != 1 || node->constant || !is_picked_from(node->result())) continue;
    const auto saves = [&](Value operand) { return saving.contains(operand); };
    if (!narrowed_.contains(node.get())) {
      // A gather of its pixels lets `sparsify_convolutions` skip the others.
      const Value layer = node->op == Op::reshape ? node->operands[0] : node->result();
      if (layer.is(Op::conv) && uses.at(layer) == 1) saving.insert(node->result());
    } else if (has_trait(node->op, kKernel) || has_trait(node->op, kReduction) ||
               std::ranges::any_of(node->operands, saves)) {
      saving.insert(node->result());
    } else {
      narrowed_.erase(node.get());
    }
  }
}

}  // namespace boxwright::passes
