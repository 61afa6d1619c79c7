#pragma once

#include "ir/graph.h"
#include "ir/op_table.h"

namespace boxwright::passes {

/// Whether each element of the result is one of an operand's, chosen in a way that rounding to a grid cannot change.
/// Such an op can work on bytes.
inline bool can_move_bytes(const Node& node) {
  return has_trait(node.op, kView) || node.op == Op::concat || node.op == Op::overwrite || node.op == Op::max_pool ||
         node.op == Op::resize_nearest;
}

}  // namespace boxwright::passes
