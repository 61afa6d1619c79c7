#pragma once

#include <vector>

#include "ir/graph.h"

namespace boxwright::loops {

/// Marks, by id, the loop ops whose results go to memory. The others are computed inside the loops that read them.
///
/// A result is stored if a kernel or the caller needs it, or if fusing it would compute an element more than once.
/// The exceptions are values that are much larger than what they are made from; see recomputation.h.
std::vector<bool> choose_stored(const Graph& graph);

}  // namespace boxwright::loops
