#pragma once

#include <cstdint>
#include <vector>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// The true elements of a flat boolean array, found in two phases so that the caller can allocate in between.
class Nonzero {
 public:
  /// Counts. `mask` must stay as it is until `fill` returns.
  Nonzero(const uint8_t* mask, int64_t size, Workers& workers);

  int64_t count() const { return starts_.back(); }

  /// Writes `count()` ascending positions.
  void fill(int64_t* positions, Workers& workers) const;

 private:
  const uint8_t* mask_;
  int64_t size_;
  std::vector<int64_t> starts_;  // How many are true before each chunk, and then in all.
};

}  // namespace boxwright::cpu
