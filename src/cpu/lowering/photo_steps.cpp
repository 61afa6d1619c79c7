#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

StepFunction lower_blend_bytes(StepBuilder& /*builder*/) { unsupported("blend_bytes"); }
StepFunction lower_conv_planes(StepBuilder& /*builder*/) { unsupported("conv_planes"); }

}  // namespace boxwright::cpu
