#pragma once

#include "loops/schedule.h"

namespace boxwright::cpu {

/// The CPU's `loops::TakesPitch`.
bool takes_pitch(const Node& node, int operand);

}  // namespace boxwright::cpu
