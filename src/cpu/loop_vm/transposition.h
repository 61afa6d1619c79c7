#pragma once

#include "cpu/loop_vm/machine.h"
#include "runtime/workers.h"

namespace boxwright::cpu::vm {

/// A load that jumps from each element to the next, but is dense from row to row. Null if there is none.
const TileOp* transposed_load(const Invocation& invocation);

/// Runs a loop that is neither a reduction nor a scatter, in blocks that suit such a `load`.
void run_transposed(const Invocation& invocation, const TileOp& load, void* output, Workers& workers);

}  // namespace boxwright::cpu::vm
