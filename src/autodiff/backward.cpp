// Gradients are first appended to a copy of the forward graph. That joint graph is then cut at the saved values.
#include "autodiff/backward.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "autodiff/sweep.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::autodiff {
namespace {

Value add_input(Builder& b, int64_t index, const Type& type) {
  return b.add(Op::input, {}, ops::Input{{index, type.dtype, type.shape}});
}

/// Forward's nodes keep their ids in it.
struct Joint : Builder {
  Joint(const Problem& problem, const Ints& outputs) : forward_nodes(std::ssize(problem.forward.nodes())) {
    std::vector<const Node*> nodes;
    for (const auto& node : problem.forward.nodes()) nodes.push_back(node.get());
    graph = copy_nodes(nodes, problem.forward.outputs);

    Sweep sweep(*this, problem.sources, problem.wanted);
    for (const int64_t index : outputs) {
      const Value output = graph.outputs.at(index);
      constexpr int64_t kNoSource = int64_t{1} << 40;
      seeds.push_back(add_input(*this, kNoSource + index, output.type()));
      sweep.add(output, seeds.back());
    }
    sweep.run(0, static_cast<int>(forward_nodes));
    for (const Node* node : nodes) {
      if (const auto gradient = is_source(*node) ? sweep.take(graph.nodes()[node->id]->result()) : std::nullopt) {
        gradients[problem.sources.number_of(*node)] = *gradient;
      }
    }
    if (problem.connected) keep_to(*problem.connected, outputs);
  }

  /// Leaves gradients for just the sources that `outputs` are connected to.
  void keep_to(const std::vector<Connected>& connected, const Ints& outputs) {
    const std::map<int64_t, Value> found = std::exchange(gradients, {});
    for (const int64_t index : outputs) {
      for (const auto& [source, type] : connected.at(index)) {
        if (gradients.contains(source)) continue;
        gradients[source] = found.contains(source) ? found.at(source) : full(type.shape, 0, type.dtype);
      }
    }
  }

  /// The values that the gradients are computed from, as far back as those for which `is_at_hand`.
  template <class Predicate>
  std::set<Value> needed_values(Predicate is_at_hand) const {
    std::set<Value> needed;
    for (const auto& entry : gradients) needed.insert(entry.second);
    for (auto at = needed.end(); at != needed.begin();) {
      const Value value = *--at;
      if (!is_at_hand(value)) needed.insert(value->operands.begin(), value->operands.end());
    }
    return needed;
  }

  int64_t forward_nodes;
  Values seeds;
  std::map<int64_t, Value> gradients;  // By source.
};

/// What depends on parameters alone is quick to compute again, and would double their memory if it were kept.
bool is_worth_keeping(const Problem& problem, Value value) {
  const Value base = beneath_views(value);
  const bool is_free = is_source(*base.node) || base.is(Op::scalar) || base.is(Op::iota);
  return value->id < std::ssize(problem.stored) && problem.stored[value->id] && !value->constant && !is_free;
}

/// Defines each symbol that the nodes of `values` mention, after those in its bound.
void add_given_symbols(Builder& b, const Graph& forward, const std::set<Value>& values) {
  std::set<int64_t> ids;
  for (const Value value : values) ids.insert(value->symbols.begin(), value->symbols.end());
  std::vector<Expr> symbols;
  for (auto at = forward.nodes().rbegin(); at != forward.nodes().rend(); ++at) {
    for (const Expr& symbol : (*at)->defined_symbols()) {
      if (ids.erase(symbol->number.i) == 0) continue;
      symbols.push_back(symbol);
      if (symbol->bound) ids.insert((*symbol->bound)->symbols.begin(), (*symbol->bound)->symbols.end());
    }
  }
  for (auto at = symbols.rbegin(); at != symbols.rend(); ++at) b.add(Op::given, {}, ops::Given{*at});
}

}  // namespace

Saved choose_saved(const Problem& problem, const Ints& outputs) {
  const Joint joint(problem, outputs);
  const auto is_kept = [&](Value value) { return is_worth_keeping(problem, value); };
  Saved saved;
  for (const Value value : joint.needed_values(is_kept)) {
    if (value->id >= joint.forward_nodes) continue;
    if (is_kept(value)) saved.kept.push_back(problem.forward.nodes()[value->id]->result(value.index));
    if (is_source(*value.node)) saved.sources.push_back(problem.sources.number_of(*value.node));
  }
  std::ranges::sort(saved.sources);
  return saved;
}

Backward derive_backward(const Problem& problem, const Saved& saved, const Ints& outputs) {
  const Joint joint(problem, outputs);
  Values arguments;
  for (const Value kept : saved.kept) arguments.push_back(joint.graph.nodes()[kept->id]->result(kept.index));
  arguments = joined(arguments, joint.seeds);
  std::map<int64_t, Value> inputs;
  for (const auto& node : joint.graph.nodes()) {
    if (node->op == Op::input) inputs[node->as<ops::Source>().index] = node->result();
  }
  for (const int64_t source : saved.sources) {
    if (source < problem.sources.inputs) arguments.push_back(inputs.at(source));
  }

  const std::set<Value> at_hand(arguments.begin(), arguments.end());
  std::set<Value> needed = joint.needed_values([&](Value value) { return at_hand.contains(value); });
  needed.insert(arguments.begin(), arguments.end());

  Builder b;
  add_given_symbols(b, problem.forward, needed);
  std::map<Value, Value> copies;
  for (const Value argument : arguments) copies.emplace(argument, add_input(b, std::ssize(copies), argument.type()));
  // A forward value is computed again just before its first reader, so that it does not wait in memory.
  const auto copy_of = [&](const auto& self, Value value) -> Value {
    if (!copies.contains(value)) {
      ensure(!value.is(Op::input) && !has_trait(value->op, kEffect), "backward reads a value that was not saved");
      Values operands;
      for (const Value operand : value->operands) operands.push_back(self(self, operand));
      const Node& copy = b.graph.add_copy(*value.node, operands);
      for (const Value result : value->results()) copies.emplace(result, copy.result(result.index));
    }
    return copies.at(value);
  };
  for (const Value value : needed) {
    if (value->id >= joint.forward_nodes) copy_of(copy_of, value);
  }
  Backward backward;
  for (const auto& [source, gradient] : joint.gradients) {
    backward.reached.push_back(source);
    b.graph.outputs.push_back(copies.at(gradient));
  }
  backward.graph = std::move(b.graph);
  return backward;
}

Graph without_idle_detaches(const Graph& graph, Sources sources, const Ints& wanted) {
  Activity activity(graph, sources, wanted);
  Graph result;
  std::map<Value, Value> copies;
  for (const auto& node : graph.nodes()) {
    Values operands;
    for (const Value operand : node->operands) operands.push_back(copies.at(operand));
    if (node->op == Op::detach && !activity.is_active(node->result())) {
      copies[node->result()] = activity.is_active(node->operands[0])
                                   ? result.add(Op::detach, {operands[0]}, {}, node->origin).result()
                                   : operands[0];
    } else {
      for (const Value copy : result.add_copy(*node, operands).results()) copies[node->result(copy.index)] = copy;
    }
  }
  for (const Value output : graph.outputs) result.outputs.push_back(copies.at(output));
  return result;
}

}  // namespace boxwright::autodiff
