#pragma once

#include "cpu/loop_vm/machine.h"
#include "loops/loop.h"
#include "runtime/workers.h"

namespace boxwright::cpu::vm {

void run_reduction(const Invocation& invocation, const loops::Reduction& reduction, void* output, Workers& workers);

}  // namespace boxwright::cpu::vm
