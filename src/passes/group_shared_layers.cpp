// List scheduling: the earliest node that is ready goes next, but a convolution waits for the others of its group for
// as long as anything else can run. No node crosses one that defines a symbol, since checks are tied to those,
// or a region with effects.
#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "ir/ops.h"
#include "ir/regions.h"
#include "passes/passes.h"

namespace boxwright::passes {
namespace {

using Nodes = std::vector<const Node*>;

class SegmentScheduler {
 public:
  explicit SegmentScheduler(const Nodes& nodes) {
    std::map<std::tuple<Value, Value, Attributes>, int> keys;
    for (const Node* node : nodes) {
      // Every node outside a group is one of its own, named by its id.
      int group = node->id;
      if (ops::is_convolution(*node) || node->op == Op::int8_conv) {
        group = keys.try_emplace({node->operands[1], node->operands[2], ops::at_any_size(*node)}, group).first->second;
      }
      entries_[node->id] = {node, group};
      ++groups_[group].waiting;
      for (const Value operand : node->operands) {
        if (!entries_.contains(operand->id)) continue;
        entries_[operand->id].users.push_back(node->id);
        ++entries_[node->id].missing;
      }
      if (entries_[node->id].missing == 0) ready_.push_back(node->id);
    }
  }

  void append_in_order(Nodes& order) {
    while (true) {
      for (const int id : std::exchange(ready_, {})) {
        const int name = entries_[id].group;
        groups_[name].ready.insert(id);
        partial_.insert(name);
        if (--groups_[name].waiting == 0) complete_.insert(name);
      }
      if (partial_.empty()) return;
      // A group whose members feed each other is never complete.
      const int name = *(complete_.empty() ? partial_ : complete_).begin();
      complete_.erase(name);
      partial_.erase(name);
      for (const int id : std::exchange(groups_[name].ready, {})) {
        order.push_back(entries_[id].node);
        for (const int user : entries_[id].users) {
          if (--entries_[user].missing == 0) ready_.push_back(user);
        }
      }
    }
  }

 private:
  struct Entry {
    const Node* node = nullptr;
    int group = 0;
    int missing = 0;
    std::vector<int> users;
  };
  struct Group {
    int waiting = 0;
    std::set<int> ready;
  };

  std::map<int, Entry> entries_;
  std::map<int, Group> groups_;
  std::vector<int> ready_;
  std::set<int> partial_;
  std::set<int> complete_;
};

}  // namespace

Graph group_shared_layers(const Graph& graph) {
  Nodes order;
  Nodes pending;
  for (const auto& node : graph.nodes()) {
    if (node->defined_symbols().empty() && !(has_regions(*node) && has_effects(*node))) {
      pending.push_back(node.get());
    } else {
      SegmentScheduler(std::exchange(pending, {})).append_in_order(order);
      order.push_back(node.get());
    }
  }
  SegmentScheduler(pending).append_in_order(order);
  return copy_nodes(order, graph.outputs);
}

}  // namespace boxwright::passes
