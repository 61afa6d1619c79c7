#include "cpu/kernels/paste_masks.h"
#include "cpu/kernels/paste_sampled.h"
#include "cpu/kernels/pool.h"
#include "cpu/kernels/resize.h"
#include "cpu/kernels/resized_peaks.h"
#include "cpu/kernels/sample_points.h"
#include "cpu/lowering/site.h"

namespace boxwright::cpu {
namespace {

Plane plane_of(const Attributes& attributes, std::string_view name) {
  const Ints pair = attributes.integers(name);
  return {pair.at(0), pair.at(1)};
}

/// A step for kernel(input, output, sizes, frame).
template <class Kernel>
RunStep mapping(Site& site, Kernel kernel) {
  return [x = site.input(0), out = site.output(), kernel](Frame& frame) {
    const ImageMapping sizes{x.size(frame, 0), x.size(frame, 3), x.plane(frame), out.plane(frame)};
    kernel(x.data(frame), out.data(frame), sizes, frame);
  };
}

}  // namespace

RunStep lower_pool(Site& site) {
  const Attributes& attributes = site.attributes;
  if (site.node.op == Op::adaptive_avg_pool) {
    return mapping(site, [](const float* x, float* out, const ImageMapping& sizes, Frame& frame) {
      adaptive_avg_pool(x, out, sizes, frame.workers());
    });
  }
  const PoolWindow window{plane_of(attributes, "kernel"), plane_of(attributes, "stride"),
                          plane_of(attributes, "padding")};
  if (site.node.op == Op::max_pool) {
    const Plane dilation = plane_of(attributes, "dilation");
    return mapping(site, [=](const float* x, float* out, const ImageMapping& sizes, Frame& frame) {
      max_pool(x, out, sizes, window, dilation, frame.workers());
    });
  }
  if (site.node.op == Op::max_pool_gradient) {
    return [x = site.input(0), gradient = site.input(1), out = site.output(), window,
            dilation = plane_of(attributes, "dilation")](Frame& frame) {
      const ImageMapping sizes{x.size(frame, 0), x.size(frame, 3), x.plane(frame), gradient.plane(frame)};
      max_pool_gradient(x.data(frame), gradient.data(frame), out.data(frame), sizes, window, dilation, frame.workers());
    };
  }
  const bool count_padding = attributes.flag("count_padding");
  const auto divisor = attributes.has("divisor") ? std::optional(attributes.integer("divisor")) : std::nullopt;
  return mapping(site, [=](const float* x, float* out, const ImageMapping& sizes, Frame& frame) {
    avg_pool(x, out, sizes, window, count_padding, divisor, frame.workers());
  });
}

RunStep lower_resize(Site& site) {
  const bool nearest = site.node.op == Op::resize_nearest;
  const bool variant = site.attributes.flag(nearest ? "exact" : "align_corners");
  const Slot scale_h = site.slot(site.attributes.exprs("scales").at(0));
  const Slot scale_w = site.slot(site.attributes.exprs("scales").at(1));
  return mapping(site, [=](const float* x, float* out, const ImageMapping& sizes, Frame& frame) {
    const auto given = [&](Slot scale) {
      return frame.number(scale).f > 0 ? std::optional(frame.number(scale).f) : std::nullopt;
    };
    (nearest ? resize_nearest : resize_bilinear)(x, out, sizes, variant, {given(scale_h), given(scale_w)},
                                                 frame.workers());
  });
}

RunStep lower_sample_points(Site& site) {
  return [x = site.input(0), rows = site.input(1), columns = site.input(2), gains = site.optional_input(3),
          out = site.output()](Frame& frame) {
    const Points points{rows.data(frame), columns.data(frame), gains ? gains->data(frame) : nullptr,
                        rows.size(frame, 1), rows.size(frame, 2)};
    sample_points(x.data(frame), x.size(frame, 0), x.plane(frame), x.size(frame, 3), points, out.data(frame),
                  frame.workers());
  };
}

RunStep lower_paste_masks(Site& site) {
  return [masks = site.input(0), boxes = site.input(1), out = site.zeroed_output()](Frame& frame) {
    paste_masks(masks.data(frame), boxes.data<int64_t>(frame), out.data(frame), masks.size(frame, 0),
                masks.plane(frame), out.plane(frame), frame.workers());
  };
}

RunStep lower_paste_sampled(Site& site) {
  return [masks = site.input(0), boxes = site.input(1), out = site.zeroed_output(),
          threshold = static_cast<float>(site.attributes.real("threshold"))](Frame& frame) {
    paste_sampled(masks.data(frame), boxes.data(frame), out.data<uint8_t>(frame), masks.size(frame, 0),
                  masks.plane(frame), out.plane(frame), threshold, frame.workers());
  };
}

RunStep lower_resized_peaks(Site& site) {
  return [x = site.input(0), sizes = site.input(1), values = site.output(0), positions = site.output(1)](Frame& frame) {
    const Heatmaps maps{x.data(frame), x.size(frame, 0), x.size(frame, 1), {x.size(frame, 2), x.size(frame, 3)}};
    resized_peaks(maps, sizes.data(frame), values.data(frame), positions.data<int64_t>(frame), frame.workers());
  };
}

}  // namespace boxwright::cpu
