#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ir/builder.h"

namespace boxwright::passes {

/// Builds a new graph from an old one, node by node. A rule sees operands that are already rewritten.
class Rewriter : public Builder {
 public:
  /// Gives a value to stand for the one result of `node`, or nothing to keep the node.
  using Rule = std::function<std::optional<Value>(Rewriter&, const Node& node, const Values& operands)>;

  /// Applies `rule` to every node of one result, and drops what becomes unused.
  static Graph run(const Graph& old, const Rule& rule);

  /// How many uses a new value has, counted in the old graph.
  int uses(Value value) const { return uses_.contains(value) ? uses_.at(value) : 0; }

  /// Another node like `node`, on other operands.
  Value again(const Node& node, Values operands) { return add(node.op, std::move(operands), node.attributes); }

 private:
  std::map<Value, int> uses_;
};

/// The number that fills `value`, if it is known when compiling.
std::optional<double> uniform_number(Value value);

}  // namespace boxwright::passes
