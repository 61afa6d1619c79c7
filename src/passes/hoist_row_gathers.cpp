// What is computed for some rows has one first axis that counts them, and then the value's axes that were not picked.
#include <algorithm>

#include "ir/op_table.h"
#include "ir/term.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "passes/row_demand.h"

namespace boxwright::passes {
namespace {

Ints unpicked_axes(int64_t rank, const Ints& picked) {
  Ints axes = axis_range(0, rank);
  std::erase_if(axes, [&](int64_t axis) { return std::ranges::count(picked, axis) > 0; });
  return axes;
}

/// Where an axis that was not picked lies in the rows.
int64_t place_in_rows(int64_t axis, const Ints& picked) {
  return 1 + axis - std::ranges::count_if(picked, [&](int64_t other) { return other < axis; });
}

Ints places_in_rows(Ints axes, const Ints& picked) {
  for (int64_t& axis : axes) axis = place_in_rows(axis, picked);
  return axes;
}

/// Builds rows of the old graph's values in the new one.
class RowBuilder {
 public:
  RowBuilder(const RowDemand& demand, Rewriter& r) : demand_(demand), r_(r) {}

  Value rows_of(Value old, const WantedRows& rows) {
    const auto* needs = demand_.narrowing(old);
    if (!needs) return gathered(r_.translated(old), rows);
    if (const auto found = built_.find(old); found != built_.end()) return found->second;
    Values operands;
    for (size_t i = 0; i < needs->size(); ++i) {
      const Value operand = old->operands[i];
      operands.push_back((*needs)[i] ? rows_of(operand, *(*needs)[i]) : r_.translated(operand));
    }
    r_.origin = old->origin;
    return built_[old] = computed(*old.node, operands, rows, (*needs)[0]->axes);
  }

 private:
  struct Positions {
    Values lists;
    bool from_end = false;
  };

  Value gathered(Value x, const WantedRows& rows) {
    const Positions& positions = positions_of(*rows.choice);
    const Ints order = joined(rows.axes, unpicked_axes(x.rank(), rows.axes));
    const Shape shape = permuted(x.shape(), order);
    // `sparsify_convolutions` sees through reshapes alone.
    x = std::ranges::is_sorted(permuted(order, non_unit_axes(shape))) ? r_.reshape(x, shape) : r_.permute(x, order);
    return r_.add(Op::gather, joined({x}, positions.lists), ops::Gather{positions.from_end});
  }

  const Positions& positions_of(const RowChoice& choice) {
    if (const auto found = positions_.find(&choice); found != positions_.end()) return found->second;
    Positions positions{.from_end = choice.from_end};
    if (choice.kind == RowChoice::Kind::in_piece) {
      positions = positions_of(*choice.outer);
      const Term within = checked(choice) - choice.stretch[0];
      positions.lists[choice.list] = within.at_least(0).at_most(choice.stretch[1] - 1);
    }
    for (const Value old : choice.indices) {
      Value index = r_.translated(old);
      if (choice.kind == RowChoice::Kind::composed) index = gathered(index, {choice.outer, choice.axes});
      positions.lists.push_back(r_.reshape(index, {element_count(index.shape())}));
    }
    return positions_[&choice] = positions;
  }

  /// The positions along the concatenation that `piece` is of, counted from its start. One outside it is an error.
  Term checked(const RowChoice& piece) {
    const Positions& outer = positions_of(*piece.outer);
    return {r_, r_.add(Op::gather, {r_.iota(piece.stretch[2]), outer.lists[piece.list]}, ops::Gather{outer.from_end})};
  }

  /// Takes each row from the piece that it lies in.
  Value chosen_among(const Node& concat, const Values& pieces) {
    Value result = pieces[0];
    for (size_t i = 1; i < pieces.size(); ++i) {
      const RowChoice& piece = *(*demand_.narrowing(concat.result()))[i]->choice;
      const Value is_earlier = checked(piece) < piece.stretch[0];
      result = r_.add(Op::where, {r_.along(is_earlier, 0, result.shape()), result, pieces[i]});
    }
    return result;
  }

  /// `inner` are the picked axes of the first operand.
  Value computed(const Node& node, Values operands, const WantedRows& rows, const Ints& inner) {
    const Ints rest = unpicked_axes(node.result().rank(), rows.axes);
    const Shape shape = joined({operands[0].shape()[0]}, permuted(node.types[0].shape, rest));
    if (list_along(node, rows)) return chosen_among(node, operands);
    if (has_trait(node.op, kReduction)) {
      return r_.add(node.op, operands, ops::Reduce{places_in_rows(node.as<ops::Reduce>().axes, inner)});
    }
    switch (node.op) {
      case Op::gather:
      case Op::reshape:
        return r_.reshape(operands[0], shape);
      case Op::permute:
        return r_.permute(operands[0],
                          joined({0}, places_in_rows(permuted(node.as<ops::Permute>().order, rest), inner)));
      case Op::slice:
        return r_.add(node.op, operands,
                      node.attributes.with(&ops::Slice::axis, place_in_rows(node.as<ops::Slice>().axis, inner)));
      case Op::concat:
        return r_.concat(operands, place_in_rows(node.as<ops::Concat>().axis, inner));
      case Op::overwrite: {
        const auto& [starts, steps] = node.as<ops::Overwrite>();
        return r_.add(node.op, operands,
                      ops::Overwrite{joined({0}, permuted(starts, rest)), joined({1}, permuted(steps, rest))});
      }
      case Op::conv: {
        const Shape image{1, 1, element_count(part(shape, 0, std::ssize(shape) - 1))};
        for (size_t i = 0; i < operands.size(); i += 3) {  // x, and the residual.
          operands[i] = r_.reshape(operands[i], joined(image, {operands[i].shape().back()}));
        }
        return r_.reshape(r_.add_like(node, operands), shape);
      }
      default:
        return r_.add_like(node, operands);
    }
  }

  const RowDemand& demand_;
  Rewriter& r_;
  std::map<Value, Value> built_;
  std::map<const RowChoice*, Positions> positions_;
};

}  // namespace

Graph hoist_row_gathers(const Graph& graph) {
  const RowDemand demand(graph);
  std::optional<RowBuilder> builder;
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values&) -> std::optional<Value> {
    const auto rows = demand.asked_by(node);
    if (!rows || !demand.narrowing(node.operands[0])) return std::nullopt;
    if (!builder) builder.emplace(demand, r);
    return r.reshape(builder->rows_of(node.operands[0], *rows), node.types[0].shape);
  });
}

}  // namespace boxwright::passes
