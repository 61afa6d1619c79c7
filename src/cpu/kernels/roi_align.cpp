#include "cpu/kernels/roi_align.h"

#include <algorithm>
#include <vector>

#include "cpu/kernels/grain.h"
#include "cpu/kernels/roi_bands.h"
#include "cpu/kernels/rois.h"

namespace boxwright::cpu {

void roi_align(const RoiAlign& align, std::span<const float* const> maps, const float* rois, const int64_t* roi_levels,
               int64_t count, float* output, Workers& workers) {
  check_images(align.name(), rois, count, align.batch);
  const int64_t roi_size = align.bins() * align.pooled_channels();
  if (roi_size == 0) return;
  const RoiKernels<float> kernels = roi_kernels<float>();
  const std::vector<int64_t> order = in_spatial_order(rois, roi_levels, count);
  workers.for_ranges(count, 2 * grain_for(roi_size), [&](int64_t begin, int64_t end, int worker) {
    RoiBins<float> bins;
    for (const int64_t box : std::span(order).subspan(begin, end - begin)) {
      if (align.sampling_ratio <= 0) workers.poll(worker);  // One adaptive RoI may read the whole image.
      const int64_t level = roi_levels ? roi_levels[box] : 0;
      if (level < 0 || level >= std::ssize(align.levels)) {
        std::fill_n(output + box * roi_size, roi_size, 0.f);
        continue;
      }
      const Plane size = align.levels[level].size;
      const int64_t row = size.w * align.channels;
      const float* image = maps[level] + static_cast<int64_t>(rois[5 * box]) * size.h * row;
      bins.cover(align, align.levels[level], rois + 5 * box, workers, worker);
      kernels.pool(bins, {image, row, align.channels, 1}, align.pooled_channels(), output + box * roi_size);
    }
  });
}

void roi_align_gradient(const RoiAlign& align, std::span<float* const> maps, const float* rois,
                        const int64_t* roi_levels, int64_t count, const float* gradient, Workers& workers) {
  check_images(align.name(), rois, count, align.batch);
  const RoiBands<float> plan(align, rois, roi_levels, count, align.channels, workers);
  workers.for_each(std::ssize(plan.bands()), [&](int64_t index, int worker) {
    const auto& band = plan.bands()[index];
    const Plane size = align.levels[band.level].size;
    float* rows = maps[band.level] + (band.image * size.h + band.begin) * size.w * align.channels;
    plan.sum(band, gradient, align.pooled_channels(), rows, workers, worker);
  });
}

}  // namespace boxwright::cpu
