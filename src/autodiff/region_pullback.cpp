#include "autodiff/region_pullback.h"

#include "autodiff/sweep.h"
#include "ir/regions.h"

namespace boxwright::autodiff {
namespace {

/// Past any operand's index. The gradients of the results are arguments from here on, until they are replaced.
constexpr int64_t kFirstSeed = int64_t{1} << 40;

Graph without_own_checks(const Graph& graph) {
  Builder b;
  b.graph.outputs = append_graph(b, graph, [](const Node& node, const Values&) -> std::optional<Values> {
    ensure(node.op != Op::parameter, "a region that is differentiated has a parameter of its own");
    if (node.op == Op::draw) unsupported("the gradient of a branch or a loop that draws random numbers");
    return node.op == Op::guard || node.op == Op::require ? std::optional(Values()) : std::nullopt;
  });
  return std::move(b.graph);
}

}  // namespace

Graph to_repeat(const Region& region) { return rewrite_all_levels(region.graph(), without_own_checks); }

Values append_region(Builder& b, const Graph& region, const ValueFor& argument) {
  return append_graph(b, region, [&](const Node& node, const Values&) -> std::optional<Values> {
    if (node.op != Op::argument) return std::nullopt;
    return Values{argument(node.as<ops::Source>().index, node.types[0])};
  });
}

std::map<int64_t, Value> append_pullback(Builder& b, const Region& region, const Ints& wanted, const Ints& seeded,
                                         const ValueFor& argument, const ValueFor& seed) {
  Builder joint;
  std::map<int64_t, Value> arguments;
  const Values results = append_region(joint, to_repeat(region), [&](int64_t index, const Type& type) {
    if (!arguments.contains(index)) arguments[index] = add_argument(joint, index, type);
    return arguments.at(index);
  });
  const auto forward_nodes = static_cast<int>(joint.graph.nodes().size());
  Sweep sweep(joint, {}, wanted);
  for (const int64_t i : seeded) sweep.add(results[i], add_argument(joint, kFirstSeed + i, results[i].type()));
  sweep.run(0, forward_nodes);

  Ints reached;
  for (const auto& [index, value] : arguments) {
    if (const auto gradient = sweep.take(value)) {
      reached.push_back(index);
      joint.graph.outputs.push_back(*gradient);
    }
  }
  const Values found = append_region(b, joint.graph, [&](int64_t index, const Type& type) {
    return index < kFirstSeed ? argument(index, type) : seed(index - kFirstSeed, type);
  });
  std::map<int64_t, Value> gradients;
  for (size_t i = 0; i < found.size(); ++i) gradients[reached[i]] = found[i];
  return gradients;
}

}  // namespace boxwright::autodiff
