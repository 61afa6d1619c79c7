#pragma once

#include <set>
#include <vector>

#include "loops/schedule.h"

namespace boxwright::codegen {

using Extents = std::set<int>;

/// A loop made ready to print. Its sizes are not known, but their expressions are, so extents that every address walks
/// as one are merged, and those of size 1 are gone. It has at least one, and so has a reduction to fold.
struct LoopNest {
  explicit LoopNest(const loops::BoundLoop& bound);

  int rank() const { return static_cast<int>(loop.extents.size()); }
  const Expr& extent(int d) const { return arguments[loop.extents[d]]; }
  Expr count(const Extents& extents) const;

  Extents all() const;
  Extents all_but(const Extents& extents) const;
  /// Those that a reduction folds.
  Extents folded() const;
  /// Those that an address changes along, its indirect part apart.
  Extents moving(const loops::Address& address) const;

  loops::Loop loop;  // A reduction's `store` is its output's address.
  std::vector<Expr> arguments;
  std::vector<Extents> varies;  // By register: the extents that its value depends on.
  std::vector<bool> is_term;    // By register: whether it depends on a counter.
};

}  // namespace boxwright::codegen
