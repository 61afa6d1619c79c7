#pragma once

#include <compare>
#include <memory>

#include "ir/type.h"

namespace boxwright {

class Graph;

/// Whatever walks regions recurses.
constexpr int kDeepestRegion = 64;

/// A graph that an attribute holds, and that its node runs. It reads the node's operands through `argument` nodes, and
/// no other value of the graph around it, but it sees that graph's symbols. Those that it defines stay within it.
class Region {
 public:
  /// Of no nodes.
  Region();
  /// Nesting deeper than the limit is unsupported.
  explicit Region(Graph graph);

  const Graph& graph() const;

  /// Whether `e` mentions no symbol that the region defines.
  bool is_outer(const Expr& e) const;
  /// The largest such parts of all its expressions, but for constants. They may have no value unless it runs.
  const Shape& outer_exprs() const;
  bool has_effects() const;

  /// Structural, but for the origins.
  friend std::strong_ordering operator<=>(const Region& a, const Region& b);
  friend bool operator==(const Region& a, const Region& b) { return (a <=> b) == 0; }

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace boxwright
