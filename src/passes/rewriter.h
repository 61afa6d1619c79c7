#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ir/builder.h"
#include "ir/ops.h"

namespace boxwright::passes {

/// Builds a new graph from an old one, node by node. A rule sees operands that are already rewritten.
class Rewriter : public Builder {
 public:
  /// Gives a value to stand for the one result of `node`, or nothing to keep the node.
  using Rule = std::function<std::optional<Value>(Rewriter&, const Node& node, const Values& operands)>;

  /// Gives the values to stand for the results of an `if` or a `map`.
  using RegionRule = std::function<Values(Rewriter&, const Node& node, const Values& operands)>;

  /// Applies `rule` to every node of one result, and drops what becomes unused. If there is a rule `for_regions`, that
  /// gets the nodes that have any.
  static Graph run(const Graph& old, const Rule& rule, const RegionRule& for_regions = nullptr);

  /// What stands for a value of the old graph. A constant may be asked for ahead of its turn.
  Value translated(Value old);

  /// How many uses a new value has, counted in the old graph.
  int uses(Value value) const { return uses_.contains(value) ? uses_.at(value) : 0; }

  /// Another node like `node`, on other operands.
  Value add_like(const Node& node, Values operands) { return add(node.op, std::move(operands), node.attributes); }

  /// The chain of views that ends in `views`, on `source` instead of what is beneath it.
  Value replay_views(Value views, Value source);

 private:
  Rewriter(const Graph& old, const Rule& rule, const RegionRule& for_regions)
      : rule_(rule), for_regions_(for_regions), old_uses_(old.use_counts()), replacements_(old.nodes().size()) {}

  const Values& visit(const Node& node);

  const Rule& rule_;
  const RegionRule& for_regions_;
  std::map<Value, int> old_uses_;
  std::map<Value, int> uses_;
  std::vector<std::optional<Values>> replacements_;
};

/// The number that fills `value`, if it is known when compiling.
std::optional<double> uniform_number(Value value);

/// `x` as the narrower `type`: what it was cast up from, if that has the type, and otherwise a cast.
Value narrowed(Builder& b, Value x, DType type);

/// The input of a `conv` or a `linear` as that reads it, for a rule that computes the layer in another way.
Value rounded_input(Builder& b, Value layer);

/// Whether `value` is a layer that has one use, and nothing after its bias.
bool is_bare_layer(const Rewriter& r, Value value);

}  // namespace boxwright::passes
