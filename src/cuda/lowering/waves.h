#pragma once

#include <vector>

#include "cuda/lowering/commands.h"

namespace boxwright::cuda {

/// Commands that can go out together: the host's in order, then one launch for all the sub-kernels, then one wait for
/// the readbacks.
struct Wave {
  std::vector<const Command*> on_host;
  std::vector<const Command*> sub_kernels;
  std::vector<const Command*> readbacks;
};

/// As few as the commands' order allows.
std::vector<Wave> in_waves(const std::vector<Command>& commands);

}  // namespace boxwright::cuda
