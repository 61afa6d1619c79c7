// Which values are cheaper to compute again than to store. They are outer products: made only from counters and from
// broadcasts of smaller values. Sizes are not known yet, so a value counts as larger if it has more axes.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace boxwright::loops {

/// What it takes to compute one element from what is in memory.
struct Recomputation {
  std::map<int, int> instructions;  // By node, so that one on several paths counts once.
  int64_t source_axes = 0;          // The most axes of any value that is loaded.

  int cost() const;
};

/// Those of size 1 do not count.
int64_t axis_count(Value value);

/// By id, with nothing for a node that is better stored than repeated.
std::vector<std::optional<Recomputation>> find_recomputations(const Graph& graph);

}  // namespace boxwright::loops
