#pragma once

#include "ir/graph.h"

namespace boxwright {

/// Throws an internal error unless every operand and symbol is defined once, before its use, and every type is the
/// one that its op's rule gives. Regions are verified too, with the symbols that are defined before their nodes.
void verify(const Graph& graph);

}  // namespace boxwright
