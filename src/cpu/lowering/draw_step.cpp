#include "cpu/lowering/step_builder.h"
#include "lowering/draw.h"

namespace boxwright::cpu {

StepFunction lower_draw(StepBuilder& builder) {
  return drawing_into(builder.output(), builder.node.as<ops::Draw>(), builder.exprs());
}

}  // namespace boxwright::cpu
