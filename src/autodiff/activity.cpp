#include "autodiff/activity.h"

#include <algorithm>

namespace boxwright::autodiff {

int64_t Sources::number_of(const Node& node) const {
  return node.attributes.integer("index") + (node.op == Op::parameter ? inputs : 0);
}

bool is_source(const Node& node) { return node.op == Op::input || node.op == Op::parameter; }

bool Activity::is_active(Value value) {
  while (std::ssize(active_) <= value->id) active_.push_back(passes_gradient(*graph_.nodes()[active_.size()]));
  return is_float(value.dtype()) && active_[value->id];
}

bool Activity::passes_gradient(const Node& node) const {
  if (is_source(node)) return wanted_.contains(sources_.number_of(node));
  const auto active = [&](Value value) { return is_float(value.dtype()) && active_[value->id]; };
  return std::ranges::any_of(node.op == Op::detach ? tail(node.operands, 1) : node.operands, active);
}

}  // namespace boxwright::autodiff
