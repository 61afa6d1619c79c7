#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "ir/number.h"
#include "runtime/tensor.h"
#include "runtime/workspace.h"

namespace boxwright {

/// What a forward call leaves for backward. It takes the call's arena with it, so that nothing is copied, and backward
/// puts its own temporaries where forward's were and where kept values have had their last use.
struct Tape {
  Tape() = default;
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() { release(); }

  /// Gives the memory back for the next call. The symbols stay.
  void release() {
    kept.clear();
    pool->offer(std::exchange(arena, {}));
  }

  std::vector<Tensor> kept;           // Each is in the arena, or has an owner.
  bool is_used_up = false;            // Whether backward has taken kept values.
  std::map<int64_t, Number> symbols;  // By id.
  Arena arena;
  std::shared_ptr<WorkspacePool> pool = WorkspacePool::shared();
};

}  // namespace boxwright
