// The sums want a pixel's channels side by side. So the source is copied to channels-last a block of channels at a
// time, and each task turns its own small result into the target's layout. Neither tensor is ever copied whole.
#include "cpu/kernels/roi_align_strided.h"

#include <algorithm>
#include <vector>

#include "cpu/kernels/grain.h"
#include "cpu/kernels/roi_bands.h"
#include "cpu/kernels/rois.h"

namespace boxwright::cpu {
namespace {

template <class T>
constexpr int64_t kBlockChannels = 2 * kCacheLine / sizeof(T);
constexpr int64_t kStagedElements = 1 << 20;  // Small images are copied together, until they reach this.
constexpr int64_t kCopiedPixelsPerRead = 4;   // What a read of one channel alone costs, in copies of a pixel.

/// The part of `images` from this image, channel and row on. Empty ones may have no address.
template <class T>
StridedImages<T> starting_at(StridedImages<T> images, int64_t image, int64_t channel, int64_t row = 0) {
  if (images.data) images.data += image * images.image + channel * images.channel + row * images.row;
  return images;
}

template <class T>
StridedImages<T> channels_last(T* data, Plane size, int64_t channels) {
  return {data, size.h * size.w * channels, 1, size.w * channels, channels};
}

/// Copies the first image.
template <class T>
void copy_image(const StridedImages<const T>& from, const StridedImages<T>& to, Plane size, int64_t channels) {
  if (from.row == size.w * from.column && to.row == size.w * to.column) size = {1, size.h * size.w};
  const auto transpose = roi_kernels<T>().transpose;
  for (int64_t y = 0; y < size.h; ++y) {
    const T* source = from.data + y * from.row;
    T* target = to.data + y * to.row;
    if (from.column == 1 && to.channel == 1) {
      transpose(source, from.channel, target, to.column, channels, size.w);
    } else if (from.channel == 1 && to.column == 1) {
      transpose(source, from.column, target, to.channel, size.w, channels);
    } else {
      for (int64_t x = 0; x < size.w; ++x, source += from.column, target += to.column) {
        for (int64_t c = 0; c < channels; ++c) target[c * to.channel] = source[c * from.channel];
      }
    }
  }
}

/// A dense channels-last copy, in `memory`.
template <class T>
StridedImages<const T> staged(const StridedImages<const T>& from, int64_t images, Plane size, int64_t channels,
                              Block& memory, Workers& workers) {
  memory.reserve(images * size.h * size.w * channels * int64_t{sizeof(T)});
  const StridedImages<T> to = channels_last(memory.as<T>(), size, channels);
  const int64_t rows = grain_for(size.w * channels);
  const int64_t pieces = ceil_div(size.h, rows);
  workers.for_ranges(images * pieces, grain_for(size.h * size.w * channels), [&](int64_t begin, int64_t end, int) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t row = piece % pieces * rows;
      copy_image(starting_at(from, piece / pieces, 0, row), starting_at(to, piece / pieces, 0, row),
                 {std::min(rows, size.h - row), size.w}, channels);
    }
  });
  return channels_last<const T>(to.data, size, channels);
}

/// Roughly how many pixels the RoIs read.
template <class T>
double reads_of(const RoiAlign& align, const T* rois, std::span<const int64_t> boxes) {
  const RoiAlign::Level& level = align.levels[0];
  const auto lines = [&](double extent, double bins, double size) {
    const double under = bins + (extent > 0 ? std::min(extent, size) : 0);
    return align.sampling_ratio > 0 ? std::min(under, 2 * bins * align.sampling_ratio) : under;
  };
  double reads = 0;
  for (const int64_t box : boxes) {
    const T* roi = rois + 5 * box;
    reads += lines((roi[3] - roi[1]) * level.spatial_scale, align.pooled.w, level.size.w) *
             lines((roi[4] - roi[2]) * level.spatial_scale, align.pooled.h, level.size.h);
  }
  return reads;
}

/// Pools `channels` channels for `boxes`, from a `map` that starts at `first_image`.
template <class T>
void pool_block(const RoiAlign& align, const StridedImages<const T>& map, int64_t first_image, int64_t channels,
                const T* rois, std::span<const int64_t> boxes, const StridedImages<T>& output, Workers& workers) {
  const RoiKernels<T> kernels = roi_kernels<T>();
  const int64_t roi_size = align.bins() * channels;
  workers.for_ranges(std::ssize(boxes), grain_for(2 * roi_size), [&](int64_t begin, int64_t end, int worker) {
    RoiBins<T> bins;
    T* pooled = workers.scratch<T>(worker, roi_size);
    for (const int64_t box : boxes.subspan(begin, end - begin)) {
      if (align.sampling_ratio <= 0) workers.poll(worker);
      const T* image = starting_at(map, static_cast<int64_t>(rois[5 * box]) - first_image, 0).data;
      bins.cover(align, align.levels[0], rois + 5 * box, workers, worker);
      kernels.pool(bins, {image, map.row, map.column, map.channel}, channels, pooled);
      copy_image(channels_last<const T>(pooled, align.pooled, channels), starting_at(output, box, 0), align.pooled,
                 channels);
    }
  });
}

}  // namespace

template <class T>
void strided_roi_align(const RoiAlign& align, const StridedImages<const T>& map, const T* rois, int64_t count,
                       const StridedImages<T>& output, Workers& workers) {
  check_images(align.name(), rois, count, align.batch);
  if (align.bins() * align.channels == 0) return;
  const std::vector<int64_t> order = in_spatial_order(rois, nullptr, count);
  if (map.channel == 1 || align.channels == 1) {
    return pool_block(align, map, 0, align.channels, rois, order, output, workers);
  }

  const Plane size = align.levels[0].size;
  const int64_t block = std::min(kBlockChannels<T>, align.channels);
  const int64_t images_at_once = ceil_div(kStagedElements, std::max<int64_t>(size.h * size.w * block, 1));
  const auto image_of = [&](int64_t box) { return static_cast<int64_t>(rois[5 * box]); };
  Block memory;
  for (auto next = order.begin(); next != order.end();) {
    const int64_t first_image = image_of(*next);
    const std::span<const int64_t> boxes(
        next, std::ranges::lower_bound(next, order.end(), first_image + images_at_once, {}, image_of));
    next += std::ssize(boxes);
    const int64_t images = image_of(boxes.back()) + 1 - first_image;
    const bool repays_copy = kCopiedPixelsPerRead * reads_of(align, rois, boxes) > images * size.h * size.w;
    for (int64_t first = 0; first < align.channels; first += block) {
      const int64_t channels = std::min(block, align.channels - first);
      StridedImages<const T> source = starting_at(map, first_image, first);
      if (repays_copy) source = staged(source, images, size, channels, memory, workers);
      pool_block(align, source, first_image, channels, rois, boxes, starting_at(output, 0, first), workers);
    }
  }
}

template <class T>
void strided_roi_align_gradient(const RoiAlign& align, const StridedImages<const T>& gradient, const T* rois,
                                int64_t count, const StridedImages<T>& map, Workers& workers) {
  check_images(align.name(), rois, count, align.batch);
  const int64_t block = std::min(kBlockChannels<T>, align.channels);
  const RoiBands<T> plan(align, rois, nullptr, count, block, workers);
  Block memory;
  for (int64_t first = 0; first < align.channels; first += block) {
    const int64_t channels = std::min(block, align.channels - first);
    const T* source = staged(starting_at(gradient, 0, first), count, align.pooled, channels, memory, workers).data;
    workers.for_each(std::ssize(plan.bands()), [&](int64_t index, int worker) {
      const auto& band = plan.bands()[index];
      const Plane size{band.end - band.begin, align.levels[0].size.w};
      T* rows = workers.scratch<T>(worker, size.h * size.w * channels);
      plan.sum(band, source, channels, rows, workers, worker);
      copy_image(channels_last<const T>(rows, size, channels), starting_at(map, band.image, first, band.begin), size,
                 channels);
    });
  }
}

template void strided_roi_align(const RoiAlign&, const StridedImages<const float>&, const float*, int64_t,
                                const StridedImages<float>&, Workers&);
template void strided_roi_align(const RoiAlign&, const StridedImages<const double>&, const double*, int64_t,
                                const StridedImages<double>&, Workers&);
template void strided_roi_align_gradient(const RoiAlign&, const StridedImages<const float>&, const float*, int64_t,
                                         const StridedImages<float>&, Workers&);
template void strided_roi_align_gradient(const RoiAlign&, const StridedImages<const double>&, const double*, int64_t,
                                         const StridedImages<double>&, Workers&);

}  // namespace boxwright::cpu
