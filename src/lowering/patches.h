// A loop that fills a tensor row by row would take quadratic time if each iteration made the whole tensor anew.
#pragma once

#include <vector>

#include "ir/ops.h"

namespace boxwright {

/// The body of a map, changed to give only the patches of the carried values that it merely overwrites in part.
struct PatchingBody {
  explicit PatchingBody(const ops::Map& map);

  struct Patch {
    int64_t carried = 0;
    int64_t output = 0;  // Of `graph`.
    ops::Overwrite place;
  };

  Graph graph;
  std::vector<Patch> patches;  // In the order in which they are to be written.
  Ints outputs;                // For each result of the body, its output of `graph`, or -1 if it is patched.
};

}  // namespace boxwright
