#include "cpu/lowering/int8_steps.h"

#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

bool is_faster_in_int8(const Node& /*layer*/) { return false; }

StepFunction lower_int8_conv(StepBuilder&) { unsupported("int8_conv: the CPU has no kernel"); }
StepFunction lower_int8_linear(StepBuilder&) { unsupported("int8_linear: the CPU has no kernel"); }

}  // namespace boxwright::cpu
