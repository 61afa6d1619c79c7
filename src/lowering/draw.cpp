#include "lowering/draw.h"

#include "runtime/executor.h"

namespace boxwright {

StepFunction drawing_into(const BufferView& result, const ops::Draw& draw, ExprTable& exprs) {
  return [result, draw, slots = exprs.add_all(draw.arguments)](ExecutionFrame& frame) {
    Shape numbers;
    for (size_t i = 0; i < slots.size(); ++i) {
      numbers.push_back(Expr::constant(draw.arguments[i]->type, frame.number(slots[i])));
    }
    const Tensor target = frame.tensor(result);
    if (draw.on_gpu || target.device.is_host()) return frame.draw(draw.distribution, numbers, target);
    const Tensor on_host = Tensor::allocate(target.dtype, target.shape);
    frame.draw(draw.distribution, numbers, on_host);
    frame.device().copy(on_host, target);
  };
}

}  // namespace boxwright
