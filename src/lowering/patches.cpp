#include "lowering/patches.h"

#include <algorithm>
#include <set>

namespace boxwright {
namespace {

/// The overwrites that lead from argument `index` to `result`, in order, if nothing else does or reads what they give.
std::optional<Values> overwrites_of(int64_t index, Value result, const std::map<Value, int>& uses) {
  const auto goes_forwards = [](Value overwrite) {
    return std::ranges::all_of(overwrite->as<ops::Overwrite>().steps, [](int64_t step) { return step > 0; });
  };
  Values chain;
  for (; result.is(Op::overwrite) && uses.at(result) == 1 && goes_forwards(result); result = result->operands[0]) {
    chain.push_back(result);
  }
  if (!result.is(Op::argument) || result->as<ops::Source>().index != index) return std::nullopt;
  return Values(chain.rbegin(), chain.rend());
}

}  // namespace

PatchingBody::PatchingBody(const ops::Map& map) {
  const Graph& body = map.body.graph();
  const std::map<Value, int> uses = body.use_counts();
  std::set<const Node*> left_out;
  Values results;
  for (int64_t index = 0; index < std::ssize(body.outputs); ++index) {
    const auto chain = index < map.carried ? overwrites_of(index, body.outputs[index], uses) : std::nullopt;
    outputs.push_back(chain ? -1 : std::ssize(results));
    if (!chain) results.push_back(body.outputs[index]);
    for (const Value overwrite : chain.value_or(Values())) {
      patches.push_back({index, std::ssize(results), overwrite->as<ops::Overwrite>()});
      results.push_back(overwrite->operands[1]);
      left_out.insert(overwrite.node);
    }
  }
  // All the rest stays, as a patch's place may need a symbol that nothing else does.
  std::vector<const Node*> nodes;
  for (const auto& node : body.nodes()) {
    if (!left_out.contains(node.get())) nodes.push_back(node.get());
  }
  graph = copy_nodes(nodes, results);
}

}  // namespace boxwright
