#pragma once

#include <utility>
#include <vector>

#include "lowering/backend.h"
#include "runtime/executor.h"

namespace boxwright {

/// A region, lowered to a program of its own, which a step of the outer program runs.
class RegionProgram {
 public:
  /// Moves the recipes of `program` to `outer`, so that all of a model's constants are prepared together.
  RegionProgram(const Region& region, Program program, Program& outer);

  /// A frame for one run, which knows the outer symbols.
  ExecutionFrame frame_within(ExecutionFrame& outer, int64_t iteration = 0) const;

  /// Whether the step that writes this output counts on it being zero.
  bool wants_zeros(int64_t output) const;

 private:
  Program program_;
  MemoryPlan plan_;
  InnerScope scope_;
};

}  // namespace boxwright
