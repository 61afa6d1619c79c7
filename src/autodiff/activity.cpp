#include "autodiff/activity.h"

#include <algorithm>

#include "ir/ops.h"

namespace boxwright::autodiff {
namespace {

Values history_of(const Node& node) { return node.op == Op::detach ? tail(node.operands, 1) : node.operands; }

}  // namespace

int64_t Sources::number_of(const Node& node) const {
  return node.as<ops::Source>().index + (node.op == Op::parameter ? inputs : 0);
}

bool is_source(const Node& node) { return node.op == Op::input || node.op == Op::parameter || node.op == Op::argument; }

bool Activity::is_active(Value value) {
  while (std::ssize(active_) <= value->id) active_.push_back(passes_gradient(*graph_.nodes()[active_.size()]));
  return is_float(value.dtype()) && active_[value->id];
}

bool Activity::passes_gradient(const Node& node) const {
  if (is_source(node)) return wanted_.contains(sources_.number_of(node));
  const auto active = [&](Value value) { return is_float(value.dtype()) && active_[value->id]; };
  return std::ranges::any_of(history_of(node), active);
}

std::vector<Connected> connected_sources(const Graph& graph, Sources sources, const Ints& wanted) {
  Activity activity(graph, sources, wanted);
  std::vector<Connected> all;
  for (const Value output : graph.outputs) {
    Connected& connected = all.emplace_back();
    std::vector<bool> seen(graph.nodes().size());
    for (Values pending{output}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (!activity.is_active(value) || seen[value->id]) continue;
      seen[value->id] = true;
      if (is_source(*value.node)) connected.emplace(sources.number_of(*value.node), value.type());
      for (const Value operand : history_of(*value.node)) pending.push_back(operand);
    }
  }
  return all;
}

}  // namespace boxwright::autodiff
