#pragma once

#include <vector>

#include "cuda/lowering/work.h"

namespace boxwright::cuda {

/// Works that can go out together: the host's in order, then one launch for all the parts, then one wait for the reads.
struct Wave {
  std::vector<const Work*> on_host;
  std::vector<const Work*> parts;
  std::vector<const Work*> reads;
};

/// As few as the works' order allows.
std::vector<Wave> in_waves(const std::vector<Work>& works);

}  // namespace boxwright::cuda
