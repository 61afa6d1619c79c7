#include "cpu/kernels/sample_points.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

StepFunction lower_sum_samples(StepBuilder& builder) {
  const auto& [start, size] = builder.node.as<ops::SumSamples>();
  return [x = builder.input(0), rows = builder.input(1), columns = builder.input(2), gains = builder.input(3),
          addend = builder.optional_input(4), out = builder.output(), first = builder.slot(start),
          height = builder.slot(size[0]), width = builder.slot(size[1])](ExecutionFrame& frame) {
    const Plane plane{frame.integer(height), frame.integer(width)};
    // Nothing has checked the start of an empty image.
    const int64_t skipped = plane.h * plane.w > 0 ? frame.integer(first) * x.count(frame, 2) : 0;
    const SampleSums problem{.batch = x.size(frame, 0),
                             .tokens = x.size(frame, 1),
                             .groups = x.size(frame, 2),
                             .width = x.size(frame, 3),
                             .queries = rows.size(frame, 2),
                             .points = rows.size(frame, 3),
                             .size = plane,
                             .images = x.data(frame) + skipped,
                             .rows = rows.data(frame),
                             .columns = columns.data(frame),
                             .gains = gains.data(frame),
                             .addend = addend ? addend->data(frame) : nullptr};
    sum_samples(problem, out.data(frame), workers_of(frame));
  };
}

}  // namespace boxwright::cpu
