#include "autodiff/control.h"

#include <algorithm>
#include <array>
#include <set>

#include "autodiff/region_pullback.h"
#include "autodiff/sweep.h"
#include "ir/regions.h"
#include "ir/term.h"

namespace boxwright::autodiff {
namespace {

using Gradients = std::map<int64_t, Value>;  // By the index of a result or an operand.

Ints indices_of(const Gradients& gradients) {
  Ints indices;
  for (const auto& entry : gradients) indices.push_back(entry.first);
  return indices;
}

Ints active_operands(Sweep& sweep, const Node& node, int64_t first) {
  Ints active = axis_range(first, std::ssize(node.operands));
  std::erase_if(active, [&](int64_t index) { return !sweep.is_active(node.operands[index]); });
  return active;
}

Region region_of(const Builder& b, const Values& outputs) { return Region(extract(b.graph, outputs, true)); }

/// Backward's kernels may round otherwise than forward's did, and so count otherwise.
void require_same_sizes(Builder& b, const Expr& condition) {
  if (condition.is_true()) return;
  const char* message =
      "backward ran a branch or a loop again, and it gave a result of another size, as a value is within rounding of a "
      "threshold";
  b.graph.add(Op::require, {}, ops::Require{condition, message}, b.origin);
}

/// Another `if`, on the same condition.
void pull_back_branch(Sweep& sweep, const Node& node, const Gradients& seeds) {
  const auto& branch = node.as<ops::If>();
  Values operands = node.operands;
  std::map<int64_t, int64_t> seed_places;
  for (const auto& [result, seed] : seeds) {
    seed_places[result] = std::ssize(operands);
    operands.push_back(seed);
  }

  std::array<Builder, 2> sides;
  std::array<Gradients, 2> found;
  std::set<int64_t> reached;
  for (const int side : {0, 1}) {
    const Region& region = side == 0 ? branch.then : branch.otherwise;
    Builder& inner = sides[side];
    inner.origin = node.origin;
    const auto argument = [&](int64_t index, const Type& type) { return add_argument(inner, index, type); };
    // A result has the same sizes within, under other names.
    const auto seed = [&](int64_t result, const Type& type) {
      const Value outer = argument(seed_places.at(result), seeds.at(result).type());
      for (size_t axis = 0; axis < type.shape.size(); ++axis) {
        if (!region.is_outer(type.shape[axis])) require_same_sizes(inner, equal(type.shape[axis], outer.shape()[axis]));
      }
      return inner.reshape(outer, type.shape);
    };
    found[side] = append_pullback(inner, region, active_operands(sweep, node, 0), indices_of(seeds), argument, seed);
    for (const auto& entry : found[side]) reached.insert(entry.first);
  }

  const auto finished = [&](int side) {
    Values outputs;
    for (const int64_t index : reached) {
      outputs.push_back(found[side].contains(index) ? found[side].at(index)
                                                    : sides[side].full_like(operands[index], 0));
    }
    return region_of(sides[side], outputs);
  };
  const Values given =
      add_with_regions(sweep.b, Op::if_, operands, ops::If{branch.condition, finished(0), finished(1)});
  for (size_t i = 0; const int64_t index : reached) sweep.add(node.operands[index], given[i++]);
}

int64_t nesting_of(const Region& region) {
  int64_t deepest = 0;
  for (const auto& node : region.graph().nodes()) {
    for (const Region& inner : node->attributes.regions()) deepest = std::max(deepest, nesting_of(inner));
  }
  return deepest + 1;
}

/// An iteration that reads one row of a tensor then adds to that row alone.
Value accumulated(Builder& b, Value total, Value gradient) {
  const auto filling = gradient.is(Op::overwrite) ? uniform_value(gradient->operands[0]) : std::nullopt;
  if (!filling || filling->as_real() != 0) return Term(b, total) + gradient;
  const Value patch = gradient->operands[1];
  const auto& place = gradient->as<ops::Overwrite>();
  Value covered = total;
  for (int64_t axis = 0; axis < patch.rank(); ++axis) {
    covered = b.slice(covered, axis, place.starts[axis], patch.shape()[axis], place.steps[axis]);
  }
  return b.add(Op::overwrite, {total, Term(b, covered) + patch}, place);
}

/// A `map` that runs from the last iteration. It carries the gradients of the carried values, and the sums so far of
/// those of the other operands. If it needs what was carried into each iteration, a `map` before it collects that.
class LoopPullback {
 public:
  LoopPullback(Sweep& sweep, const Node& node, const Gradients& seeds)
      : sweep_(sweep), node_(node), map_(node.as<ops::Map>()), seeds_(seeds) {
    inner_.origin = node.origin;
    // No symbol of a capture has such a number, and the loops around this one have higher ones.
    index_ = Expr::size_symbol(nesting_of(map_.body) << 40);
    inner_.graph.add(Op::iteration, {}, ops::Iteration{index_}, node.origin);
  }

  void run() {
    Ints seeded;
    for (int64_t i = 0; i < map_.carried; ++i) {
      if (!is_float(node_.types[i].dtype)) continue;
      carried_gradients_[i] = carry(seeds_.contains(i) ? seeds_.at(i) : sweep_.b.full_like(node_.operands[i], 0));
      seeded.push_back(i);
    }
    const Ints wanted = joined(seeded, active_operands(sweep_, node_, map_.carried));
    for (const int64_t i : indices_of(seeds_)) {
      if (i >= map_.carried) seeded.push_back(i);
    }
    const Gradients found = append_pullback(
        inner_, map_.body, wanted, seeded, [this](int64_t i, const Type&) { return argument(i); },
        [this](int64_t i, const Type& type) { return seed(i, type); });

    std::map<int64_t, size_t> places = carried_gradients_;  // Of each operand's gradient, among what is carried.
    for (const auto& [i, place] : carried_gradients_) {
      carried_[place].after = found.contains(i) ? found.at(i) : inner_.full_like(node_.operands[i], 0);
    }
    for (const auto& [i, gradient] : found) {
      if (i < map_.carried) continue;
      Carried& sum = carried_[places[i] = carry(sweep_.b.full_like(node_.operands[i], 0))];
      sum.after = accumulated(inner_, sum.before, gradient);
    }
    const Values results = add_reversed_map();
    for (const auto& [i, place] : places) sweep_.add(node_.operands[i], results[place]);
  }

 private:
  /// What an argument of the new body stands for, until it is known how many are carried.
  Value stand_in(const Type& type) { return add_placeholder(inner_, type); }

  size_t carry(Value initial) {
    carried_.push_back({initial, stand_in(initial.type())});
    return carried_.size() - 1;
  }

  Value captured(Value outer) {
    const Value value = stand_in(outer.type());
    captured_[value->id] = outer;
    return value;
  }

  Value argument(int64_t i) {
    const Value operand = node_.operands[i];
    if (i >= map_.carried) return captured(operand);
    const Value history = stand_in({operand.dtype(), joined({map_.count}, operand.shape())});
    histories_[history->id] = i;
    return inner_.select(history, 0, index_);
  }

  Value seed(int64_t i, const Type& type) {
    if (i < map_.carried) return carried_[carried_gradients_.at(i)].before;
    const Value all = captured(seeds_.at(i));
    const Expr& length = type.shape[0];
    if (map_.body.is_outer(length)) return inner_.slice(all, 0, index_ * length, length);
    // The pieces are taken from the end, so what is carried is where the last one began.
    Carried& position = carried_[carry(sweep_.b.scalar(all.shape()[0], DType::i64))];
    position.after = Term(inner_, position.before) - length;
    const Expr start = Expr::free_symbol(index_->number.i + 1 + i, ExprType::integer);
    inner_.graph.add(Op::item, {position.after}, ops::Item{start}, node_.origin);
    require_same_sizes(inner_, select(equal(index_, 0), equal(start, 0), less_equal(0, start)));
    return inner_.slice(all, 0, start, length);
  }

  /// For these carried values, what each iteration began with.
  Values add_histories(const Ints& carried) {
    Builder again;
    again.origin = node_.origin;
    const auto argument = [&](int64_t i, const Type& type) { return add_argument(again, i, type); };
    Values outputs = part(append_region(again, to_repeat(map_.body), argument), 0, map_.carried);
    for (const int64_t i : carried) outputs.push_back(again.unsqueeze(argument(i, node_.types[i]), 0));
    const ops::Map replay{map_.count, map_.carried, region_of(again, outputs)};
    return tail(add_with_regions(sweep_.b, Op::map, node_.operands, replay), map_.carried);
  }

  Values add_reversed_map() {
    Values operands;
    Values outputs;
    std::map<int64_t, int64_t> places;  // Among the operands, by a stand-in's index.
    const auto take = [&](int64_t stand_in, Value operand) {
      places[stand_in] = std::ssize(operands);
      operands.push_back(operand);
    };
    for (const auto& [initial, before, after] : carried_) {
      take(before->id, initial);
      outputs.push_back(after);
    }
    for (const auto& [stand_in, outer] : captured_) take(stand_in, outer);

    const Region draft = region_of(inner_, outputs);
    Ints stand_ins;
    Ints remembered;
    for (const auto& node : draft.graph().nodes()) {
      if (node->op != Op::argument || !histories_.contains(node->as<ops::Source>().index)) continue;
      remembered.push_back(histories_.at(stand_ins.emplace_back(node->as<ops::Source>().index)));
    }
    const Values histories = remembered.empty() ? Values() : add_histories(remembered);
    for (size_t i = 0; i < histories.size(); ++i) take(stand_ins[i], histories[i]);

    Builder body;
    body.graph.outputs = append_region(
        body, draft.graph(), [&](int64_t i, const Type& type) { return add_argument(body, places.at(i), type); });
    const ops::Map reversed{map_.count, std::ssize(carried_), Region(std::move(body.graph)), {}, true};
    return add_with_regions(sweep_.b, Op::map, operands, reversed);
  }

  Sweep& sweep_;
  const Node& node_;
  const ops::Map& map_;
  const Gradients& seeds_;
  Builder inner_;
  Expr index_;
  std::vector<Carried> carried_;
  std::map<int64_t, size_t> carried_gradients_;  // Places in `carried_`, by forward's carried value.
  // By the index of a stand-in, which is its id in `inner_`.
  std::map<int64_t, Value> captured_;
  std::map<int64_t, int64_t> histories_;
};

/// Those of the regions of `graph`'s own nodes.
Graph with_own_parameters_outside(const Graph& graph) {
  Builder b;
  std::map<Attributes, Value> parameters;
  const auto parameter_like = [&](const Node& node) {
    if (!parameters.contains(node.attributes)) parameters[node.attributes] = b.graph.add_copy(node, {}).result();
    return parameters.at(node.attributes);
  };
  b.graph.outputs = append_graph(b, graph, [&](const Node& node, Values operands) -> std::optional<Values> {
    if (node.op == Op::parameter) return Values{parameter_like(node)};
    if (!has_regions(node)) return std::nullopt;
    const Attributes attributes = with_regions(node, [&](const Graph& region) {
      Builder inner;
      inner.graph.outputs = append_graph(inner, region, [&](const Node& each, const Values&) -> std::optional<Values> {
        if (each.op != Op::parameter) return std::nullopt;
        operands.push_back(parameter_like(each));
        return Values{add_argument(inner, std::ssize(operands) - 1, each.types[0])};
      });
      return std::move(inner.graph);
    });
    return add_with_regions(b, node.op, operands, attributes);
  });
  return std::move(b.graph);
}

}  // namespace

void pull_back_regions(Sweep& sweep, const Node& node) {
  Gradients seeds;
  for (const Value result : node.results()) {
    if (const auto gradient = sweep.take(result)) seeds[result.index] = *gradient;
  }
  if (seeds.empty()) return;
  if (node.op == Op::if_) return pull_back_branch(sweep, node, seeds);
  ensure(!node.as<ops::Map>().reversed, "a gradient is not differentiated again");
  LoopPullback(sweep, node, seeds).run();
}

Graph with_parameters_outside(const Graph& graph) { return rewrite_all_levels(graph, with_own_parameters_outside); }

}  // namespace boxwright::autodiff
