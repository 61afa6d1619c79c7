#include "cpu/kernels/roi_align.h"
#include "cpu/kernels/roi_pool.h"
#include "cpu/lowering/site.h"

namespace boxwright::cpu {
namespace {

/// A step for kernel(align, maps, rois, levels, count, pooled, workers), in either direction.
template <class Map, class Kernel>
StepFunction aligning(Site& site, const std::vector<Operand>& maps, const Operand& pooled, Kernel kernel) {
  const auto& attributes = site.node.as<ops::RoiAlign>();
  const auto* gradient = site.node.attributes.find<ops::RoiAlignGradient>();
  const RoiAlign settings{.sampling_ratio = attributes.sampling,
                          .aligned = attributes.aligned,
                          .position_sensitive = attributes.bins.position_sensitive,
                          .whole_pixels = gradient && gradient->whole_pixels};
  return [rois = site.input(0), chosen = site.input(1), scales = attributes.scales, maps, pooled, settings,
          kernel](Frame& frame) {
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

StepFunction lower_roi_align(Site& site) {
  std::vector<Operand> maps;
  for (size_t i = 2; i < site.node.operands.size(); ++i) maps.push_back(site.input(i));
  return aligning<const float>(site, maps, site.output(), roi_align);
}

StepFunction lower_roi_align_gradient(Site& site) {
  std::vector<Operand> maps;
  maps.reserve(site.node.types.size());
  for (int i = 0; i < std::ssize(site.node.types); ++i) maps.push_back(site.output(i));
  return aligning<float>(site, maps, site.input(2), roi_align_gradient);
}

StepFunction lower_roi_pool(Site& site) {
  const auto& attributes = site.node.as<ops::RoiPool>();
  const auto pixels = attributes.bins.position_sensitive ? std::nullopt : std::optional(site.output(1));
  return [rois = site.input(0), x = site.input(1), out = site.output(), scale = attributes.scale,
          pixels](Frame& frame) {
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
