#include "cpu/kernels/roi_align.h"
#include "cpu/kernels/roi_pool.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {
namespace {

/// A step for kernel(align, maps, rois, levels, count, pooled, workers), in either direction.
template <class Map, class Kernel>
StepFunction aligning(StepBuilder& builder, const std::vector<Operand>& maps, const Operand& pooled, Kernel kernel) {
  const auto& attributes = builder.node.as<ops::RoiAlign>();
  const auto* gradient = builder.node.attributes.find<ops::RoiAlignGradient>();
  const RoiAlign settings{.sampling_ratio = attributes.sampling,
                          .aligned = attributes.aligned,
                          .position_sensitive = attributes.bins.position_sensitive,
                          .whole_pixels = gradient && gradient->whole_pixels};
  return [rois = builder.input(0), chosen = builder.input(1), scales = attributes.scales, maps, pooled, settings,
          kernel](ExecutionFrame& frame) {
    std::vector<RoiAlign::Level> levels(maps.size());
    std::vector<Map*> data(maps.size());
    for (size_t i = 0; i < maps.size(); ++i) {
      levels[i] = {maps[i].plane(frame), scales[i]};
      data[i] = maps[i].data(frame);
    }
    RoiAlign align = settings;
    align.levels = levels;
    align.batch = maps[0].size(frame, 0);
    align.channels = maps[0].size(frame, 3);
    align.pooled = pooled.plane(frame);
    kernel(align, data, rois.data(frame), chosen.data<int64_t>(frame), rois.size(frame, 0), pooled.data(frame),
           workers_of(frame));
  };
}

}  // namespace

StepFunction lower_roi_align(StepBuilder& builder) {
  std::vector<Operand> maps;
  for (size_t i = 2; i < builder.node.operands.size(); ++i) maps.push_back(builder.input(i));
  return aligning<const float>(builder, maps, builder.output(), roi_align);
}

StepFunction lower_roi_align_gradient(StepBuilder& builder) {
  std::vector<Operand> maps;
  maps.reserve(builder.node.types.size());
  for (int i = 0; i < std::ssize(builder.node.types); ++i) maps.push_back(builder.output(i));
  return aligning<float>(builder, maps, builder.input(2), roi_align_gradient);
}

StepFunction lower_roi_pool(StepBuilder& builder) {
  const auto& attributes = builder.node.as<ops::RoiPool>();
  const auto pixels = attributes.bins.position_sensitive ? std::nullopt : std::optional(builder.output(1));
  return [rois = builder.input(0), x = builder.input(1), out = builder.output(), scale = attributes.scale,
          pixels](ExecutionFrame& frame) {
    const RoiPool pool{{x.data(frame), x.plane(frame), scale}, x.size(frame, 0), x.size(frame, 3), out.plane(frame)};
    const int64_t count = rois.size(frame, 0);
    if (pixels) {
      roi_max_pool(pool, rois.data(frame), count, out.data(frame), pixels->data<int32_t>(frame), workers_of(frame));
    } else {
      position_sensitive_pool(pool, rois.data(frame), count, out.data(frame), workers_of(frame));
    }
  };
}

}  // namespace boxwright::cpu
