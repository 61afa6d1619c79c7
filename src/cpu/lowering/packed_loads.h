#pragma once

#include <span>
#include <vector>

#include "loops/schedule.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// The strided loads that are the same for every row of a loop, such as one corner of each box that all others are
/// compared with. Each is copied side by side once, and the rows then read it in whole vectors.
class PackedLoads {
 public:
  /// Points those loads of `bound` at new inputs, which follow its `inputs` own.
  PackedLoads(loops::BoundLoop& bound, int inputs);

  /// Adds the new inputs, which lie in the workers' shared scratch.
  void append_to(std::vector<const void*>& inputs, std::span<const Number> arguments, Workers& workers) const;

 private:
  struct Load {
    int buffer;
    loops::Argument offset;
    loops::Argument stride;
    int64_t element_bytes;
  };

  std::vector<Load> loads_;
  std::vector<loops::Argument> extents_;
  loops::Argument length_ = 0;
};

}  // namespace boxwright::cpu
