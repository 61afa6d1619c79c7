#include "cpu/kernels/paste_masks.h"
#include "cpu/kernels/paste_sampled.h"
#include "cpu/kernels/pool.h"
#include "cpu/kernels/resize.h"
#include "cpu/kernels/resized_peaks.h"
#include "cpu/kernels/sample_points.h"
#include "cpu/lowering/site.h"

namespace boxwright::cpu {
namespace {

Plane plane_of(const ops::Pair& pair) { return {pair[0], pair[1]}; }

PoolWindow window_of(const ops::PoolWindow& window) {
  return {plane_of(window.kernel), plane_of(window.stride), plane_of(window.padding)};
}

/// A step for kernel(input, output, sizes, frame).
template <class Kernel>
StepFunction mapping(Site& site, Kernel kernel) {
  return [x = site.input(0), out = site.output(), kernel](Frame& frame) {
    const ImageMapping sizes{x.size(frame, 0), x.size(frame, 3), x.plane(frame), out.plane(frame)};
    kernel(x.data(frame), out.data(frame), sizes, frame);
  };
}

/// A step for kernel(input, output, sizes, variant, scales, workers).
template <class Kernel>
StepFunction resizing(Site& site, Kernel kernel, bool variant) {
  const ops::ExprPair& scales = site.node.as<ops::Resizing>().scales;
  const Slot scale_h = site.slot(scales[0]);
  const Slot scale_w = site.slot(scales[1]);
  return mapping(site, [=](const float* x, float* out, const ImageMapping& sizes, Frame& frame) {
    const auto given = [&](Slot scale) {
      return frame.number(scale).f > 0 ? std::optional(frame.number(scale).f) : std::nullopt;
    };
    kernel(x, out, sizes, variant, {given(scale_h), given(scale_w)}, workers_of(frame));
  });
}

}  // namespace

StepFunction lower_max_pool(Site& site) {
  return mapping(site, [window = site.node.as<ops::PoolWindow>()](const float* x, float* out, const ImageMapping& sizes,
                                                                  Frame& frame) {
    max_pool(x, out, sizes, window_of(window), plane_of(window.dilation), workers_of(frame));
  });
}

StepFunction lower_max_pool_gradient(Site& site) {
  return [x = site.input(0), gradient = site.input(1), out = site.output(),
          window = site.node.as<ops::PoolWindow>()](Frame& frame) {
    const ImageMapping sizes{x.size(frame, 0), x.size(frame, 3), x.plane(frame), gradient.plane(frame)};
    max_pool_gradient(x.data(frame), gradient.data(frame), out.data(frame), sizes, window_of(window),
                      plane_of(window.dilation), workers_of(frame));
  };
}

StepFunction lower_avg_pool(Site& site) {
  return mapping(
      site, [pool = site.node.as<ops::AvgPool>()](const float* x, float* out, const ImageMapping& sizes, Frame& frame) {
        avg_pool(x, out, sizes, window_of(pool.window), pool.count_padding, pool.divisor, workers_of(frame));
      });
}

StepFunction lower_adaptive_avg_pool(Site& site) {
  return mapping(site, [](const float* x, float* out, const ImageMapping& sizes, Frame& frame) {
    adaptive_avg_pool(x, out, sizes, workers_of(frame));
  });
}

StepFunction lower_resize_nearest(Site& site) {
  return resizing(site, resize_nearest, site.node.as<ops::ResizeNearest>().exact);
}

StepFunction lower_resize_bilinear(Site& site) {
  return resizing(site, resize_bilinear, site.node.as<ops::ResizeBilinear>().align_corners);
}

StepFunction lower_sample_points(Site& site) {
  return [x = site.input(0), rows = site.input(1), columns = site.input(2), gains = site.optional_input(3),
          out = site.output()](Frame& frame) {
    const Points points{rows.data(frame), columns.data(frame), gains ? gains->data(frame) : nullptr,
                        rows.size(frame, 1), rows.size(frame, 2)};
    sample_points(x.data(frame), x.size(frame, 0), x.plane(frame), x.size(frame, 3), points, out.data(frame),
                  workers_of(frame));
  };
}

StepFunction lower_paste_masks(Site& site) {
  return [masks = site.input(0), boxes = site.input(1), out = site.zeroed_output()](Frame& frame) {
    paste_masks(masks.data(frame), boxes.data<int64_t>(frame), out.data(frame), masks.size(frame, 0),
                masks.plane(frame), out.plane(frame), workers_of(frame));
  };
}

StepFunction lower_paste_sampled(Site& site) {
  return [masks = site.input(0), boxes = site.input(1), out = site.zeroed_output(),
          threshold = static_cast<float>(site.node.as<ops::PasteSampled>().threshold)](Frame& frame) {
    paste_sampled(masks.data(frame), boxes.data(frame), out.data<uint8_t>(frame), masks.size(frame, 0),
                  masks.plane(frame), out.plane(frame), threshold, workers_of(frame));
  };
}

StepFunction lower_resized_peaks(Site& site) {
  return [x = site.input(0), sizes = site.input(1), values = site.output(0), positions = site.output(1)](Frame& frame) {
    const Heatmaps maps{x.data(frame), x.size(frame, 0), x.size(frame, 1), {x.size(frame, 2), x.size(frame, 3)}};
    resized_peaks(maps, sizes.data(frame), values.data(frame), positions.data<int64_t>(frame), workers_of(frame));
  };
}

}  // namespace boxwright::cpu
