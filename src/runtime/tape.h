#pragma once

#include <map>
#include <memory>
#include <vector>

#include "ir/number.h"
#include "runtime/device.h"

namespace boxwright {

/// What a forward call leaves for backward. It takes the call's arena with it, so that nothing is copied, and backward
/// puts its own temporaries where forward's were and where kept values have had their last use.
struct Tape {
  Tape() = default;
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  std::vector<Tensor> kept;           // Each is in the arena, or has an owner.
  bool is_used_up = false;            // Whether backward has taken kept values.
  std::map<int64_t, Number> symbols;  // By id.
  std::unique_ptr<Arena> arena;
};

}  // namespace boxwright
