// What happens to activations between int8 layers.
#include "cpu/kernels/bytes.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {
namespace {

template <class From, class To>
StepFunction conversion(StepBuilder& builder, void (*kernel)(const From*, To*, int64_t, ByteScale, Workers&)) {
  const ops::ByteGrid& grid = builder.node.as<ops::OnGrid>().grid;
  return [x = builder.input_of_any_dtype(0), out = builder.output(), kernel,
          scale = ByteScale{grid.scale(), grid.zero_point()}](ExecutionFrame& frame) {
    kernel(x.data<From>(frame), out.data<To>(frame), x.count(frame), scale, workers_of(frame));
  };
}

}  // namespace

StepFunction lower_round_to_grid(StepBuilder& builder) { return conversion(builder, round_to_grid); }
StepFunction lower_quantize(StepBuilder& builder) { return conversion(builder, quantize); }
StepFunction lower_dequantize(StepBuilder& builder) { return conversion(builder, dequantize); }

StepFunction lower_observe(StepBuilder& builder) {
  return [x = builder.input(0), number = builder.node.as<ops::Observe>().number](ExecutionFrame& frame) {
    frame.observe(number, frame.tensor(x));
  };
}

}  // namespace boxwright::cpu
