// Making `if` and `map` nodes, and working on graphs that hold them.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace boxwright {

/// Nodes that are to become a region, in order. They may lie in the builder's own graph, from which the caller then
/// removes them. Any other value that they read or give is the builder's, and becomes an operand, or is copied in if it
/// is a constant or a broadcast. Dead nodes are dropped, and effects kept.
struct Trace {
  std::vector<const Node*> nodes;
  Values results;
};

/// Gives a size symbol that is not used yet, and has no bound.
using NewSize = std::function<Expr()>;

/// The results of `then` if the condition holds, and else those of `otherwise`. Sides that differ in a result's dtype
/// or rank are unsupported. Sizes that are equal on both sides stay equal.
Values add_if(Builder& b, const Expr& condition, const Trace& then, const Trace& otherwise, const NewSize& new_size);

/// A value of which nothing is known but its type. It stands for a carried value while a body is traced.
Value add_placeholder(Builder& b, Type type);

/// A value that each iteration hands to the next.
struct Carried {
  Value initial;
  Value before;  // A placeholder.
  Value after;
};

/// Runs `body` with the size symbol `index` going from 0 to `count` - 1, which may be its bound. Gives the last carried
/// values, and then each of the body's results, joined along axis 0. It is unsupported for another axis to vary, or for
/// a carried value to change its type.
Values add_map(Builder& b, const Expr& count, const Expr& index, const Trace& body, const std::vector<Carried>& carried,
               const NewSize& new_size);

/// Adds an `if` or a `map`, without the operands that it does not read.
Values add_with_regions(Builder& b, Op op, const Values& operands, const Attributes& attributes);

/// `changed`, which are `node`'s attributes but for the regions' results, with the same symbol for each inner size.
Attributes with_symbols_of(const Node& node, const Attributes& changed);

Value add_argument(Builder& b, int64_t index, const Type& type);

/// Gives what stands for the results of `node`, or nothing to copy it.
using Replacement = std::function<std::optional<Values>(const Node& node, const Values& operands)>;

/// Appends the nodes of `graph`, and gives what stands for its outputs.
Values append_graph(Builder& b, const Graph& graph, const Replacement& replacement);

using GraphRewrite = std::function<Graph(const Graph&)>;

/// `node`'s attributes, with each of its own regions rewritten.
Attributes with_regions(const Node& node, const GraphRewrite& rewrite);

/// `rewrite` applied to every region, from the innermost, and then to `graph`. It must keep the outputs' types.
Graph rewrite_all_levels(const Graph& graph, const GraphRewrite& rewrite);

/// Visits the nodes of `graph`, and those of its regions at any depth.
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

bool has_regions(const Node& node);

}  // namespace boxwright
