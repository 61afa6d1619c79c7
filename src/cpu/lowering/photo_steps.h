// The steps that read a photo as it comes.
#pragma once

#include "ir/graph.h"

namespace boxwright::cpu {

/// Whether a convolution is quicker as a `conv_planes`.
bool reads_planes(const Node& conv);

}  // namespace boxwright::cpu
