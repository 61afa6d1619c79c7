#include "cpu/kernels/bytes.h"
#include "cpu/kernels/paste_masks.h"
#include "cpu/kernels/paste_sampled.h"
#include "cpu/kernels/pool.h"
#include "cpu/kernels/resize.h"
#include "cpu/kernels/resized_peaks.h"
#include "cpu/kernels/sample_points.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {
namespace {

Plane plane_of(const ops::Pair& pair) { return {pair[0], pair[1]}; }

PoolWindow window_of(const ops::PoolWindow& window) {
  return {plane_of(window.kernel), plane_of(window.stride), plane_of(window.padding)};
}

bool is_on_bytes(const StepBuilder& builder) { return builder.node.operands[0].dtype() == DType::u8; }

/// A step for kernel(input, output, sizes, frame), on elements of the type T.
template <class T = float, class Kernel>
StepFunction mapping(StepBuilder& builder, Kernel kernel) {
  return [x = std::same_as<T, float> ? builder.input(0) : builder.input_of_any_dtype(0), out = builder.output(),
          kernel](ExecutionFrame& frame) {
    const ImageMapping sizes{x.size(frame, 0), x.size(frame, 3), x.plane(frame), out.plane(frame)};
    kernel(x.data<T>(frame), out.data<T>(frame), sizes, frame);
  };
}

/// A step for kernel(input, output, sizes, variant, scales, workers).
template <class T = float, class Kernel>
StepFunction resizing(StepBuilder& builder, Kernel kernel, bool variant) {
  const ops::ExprPair& scales = builder.node.as<ops::Resizing>().scales;
  const Slot scale_h = builder.slot(scales[0]);
  const Slot scale_w = builder.slot(scales[1]);
  return mapping<T>(builder, [=](const T* x, T* out, const ImageMapping& sizes, ExecutionFrame& frame) {
    const auto given = [&](Slot scale) {
      return frame.number(scale).f > 0 ? std::optional(frame.number(scale).f) : std::nullopt;
    };
    kernel(x, out, sizes, variant, {given(scale_h), given(scale_w)}, workers_of(frame));
  });
}

}  // namespace

StepFunction lower_max_pool(StepBuilder& builder) {
  const auto pool = [window = builder.node.as<ops::PoolWindow>()](const auto* x, auto* out, const ImageMapping& sizes,
                                                                  ExecutionFrame& frame) {
    max_pool(x, out, sizes, window_of(window), plane_of(window.dilation), workers_of(frame));
  };
  return is_on_bytes(builder) ? mapping<uint8_t>(builder, pool) : mapping(builder, pool);
}

StepFunction lower_max_pool_gradient(StepBuilder& builder) {
  return [x = builder.input(0), gradient = builder.input(1), out = builder.output(),
          window = builder.node.as<ops::PoolWindow>()](ExecutionFrame& frame) {
    const ImageMapping sizes{x.size(frame, 0), x.size(frame, 3), x.plane(frame), gradient.plane(frame)};
    max_pool_gradient(x.data(frame), gradient.data(frame), out.data(frame), sizes, window_of(window),
                      plane_of(window.dilation), workers_of(frame));
  };
}

StepFunction lower_avg_pool(StepBuilder& builder) {
  return mapping(builder, [pool = builder.node.as<ops::AvgPool>()](const float* x, float* out,
                                                                   const ImageMapping& sizes, ExecutionFrame& frame) {
    avg_pool(x, out, sizes, window_of(pool.window), pool.count_padding, pool.divisor, workers_of(frame));
  });
}

StepFunction lower_adaptive_avg_pool(StepBuilder& builder) {
  return mapping(builder, [](const float* x, float* out, const ImageMapping& sizes, ExecutionFrame& frame) {
    adaptive_avg_pool(x, out, sizes, workers_of(frame));
  });
}

StepFunction lower_resize_nearest(StepBuilder& builder) {
  const bool exact = builder.node.as<ops::ResizeNearest>().exact;
  return is_on_bytes(builder) ? resizing<uint8_t>(builder, resize_nearest<uint8_t>, exact)
                              : resizing(builder, resize_nearest<float>, exact);
}

StepFunction lower_resize_bilinear(StepBuilder& builder) {
  return resizing(builder, resize_bilinear, builder.node.as<ops::ResizeBilinear>().align_corners);
}

StepFunction lower_sample_points(StepBuilder& builder) {
  return [x = builder.input(0), rows = builder.input(1), columns = builder.input(2), gains = builder.optional_input(3),
          out = builder.output()](ExecutionFrame& frame) {
    const Points points{rows.data(frame), columns.data(frame), gains ? gains->data(frame) : nullptr,
                        rows.size(frame, 1), rows.size(frame, 2)};
    sample_points(x.data(frame), x.size(frame, 0), x.plane(frame), x.size(frame, 3), points, out.data(frame),
                  workers_of(frame));
  };
}

StepFunction lower_paste_masks(StepBuilder& builder) {
  return [masks = builder.input(0), boxes = builder.input(1), out = builder.zeroed_output()](ExecutionFrame& frame) {
    paste_masks(masks.data(frame), boxes.data<int64_t>(frame), out.data(frame), masks.size(frame, 0),
                masks.plane(frame), out.plane(frame), workers_of(frame));
  };
}

StepFunction lower_paste_sampled(StepBuilder& builder) {
  return [masks = builder.input(0), boxes = builder.input(1), out = builder.zeroed_output(),
          threshold = static_cast<float>(builder.node.as<ops::PasteSampled>().threshold)](ExecutionFrame& frame) {
    paste_sampled(masks.data(frame), boxes.data(frame), out.data<uint8_t>(frame), masks.size(frame, 0),
                  masks.plane(frame), out.plane(frame), threshold, workers_of(frame));
  };
}

StepFunction lower_resized_peaks(StepBuilder& builder) {
  return [x = builder.input(0), sizes = builder.input(1), values = builder.output(0),
          positions = builder.output(1)](ExecutionFrame& frame) {
    const Heatmaps maps{x.data(frame), x.size(frame, 0), x.size(frame, 1), {x.size(frame, 2), x.size(frame, 3)}};
    resized_peaks(maps, sizes.data(frame), values.data(frame), positions.data<int64_t>(frame), workers_of(frame));
  };
}

}  // namespace boxwright::cpu
