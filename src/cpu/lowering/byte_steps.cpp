// What happens to activations between int8 layers.
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

StepFunction lower_round_to_grid(StepBuilder&) { unsupported("round_to_grid: the CPU has no kernel"); }
StepFunction lower_quantize(StepBuilder&) { unsupported("quantize: the CPU has no kernel"); }
StepFunction lower_dequantize(StepBuilder&) { unsupported("dequantize: the CPU has no kernel"); }

StepFunction lower_observe(StepBuilder& builder) {
  return [x = builder.input(0), number = builder.node.as<ops::Observe>().number](ExecutionFrame& frame) {
    frame.observe(number, frame.tensor(x));
  };
}

}  // namespace boxwright::cpu
