#pragma once

#include "ir/graph.h"

namespace boxwright::cpu {

/// Whether this CPU has an int8 kernel for a `conv` or `linear` node that has a grid, and one that beats float32's.
bool is_faster_in_int8(const Node& layer);

}  // namespace boxwright::cpu
