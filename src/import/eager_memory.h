#pragma once

#include "ir/graph.h"

namespace boxwright::import {

/// How one call's tensors lie in eager's memory. An answer may guard the program, so a rule asks only where its result
/// depends on it. These answers are for contiguous tensors.
class EagerMemory {
 public:
  virtual ~EagerMemory() = default;

  /// The axes of the tensor that the op fills with random numbers, slowest first. Empty for row-major order.
  virtual Ints order() const { return {}; }
  /// Whether that tensor is contiguous.
  virtual bool is_contiguous() const { return true; }
  /// Whether the first argument is on the CPU, and channels-last without gaps.
  virtual bool is_channels_last() const { return false; }
};

inline const EagerMemory kContiguousMemory;

}  // namespace boxwright::import
