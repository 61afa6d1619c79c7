#include "cpu/kernels/roi_bands.h"

#include <algorithm>

namespace boxwright::cpu {
namespace {

constexpr int64_t kBandBytes = 640 << 10;  // A band stays in the L2 cache while its RoIs are added.
constexpr int64_t kBandsPerThread = 4;
constexpr int64_t kRoisPerTask = 64;

}  // namespace

template <class T>
RoiBands<T>::RoiBands(const RoiAlign& align, const T* rois, const int64_t* roi_levels, int64_t count, int64_t channels,
                      Workers& workers)
    : align_(align), bins_(count), reaches_(std::ssize(align.levels) * align.batch) {
  const auto level_of = [&](int64_t box) { return roi_levels ? roi_levels[box] : 0; };
  workers.for_ranges(count, kRoisPerTask, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t box = begin; box < end; ++box) {
      if (level_of(box) < 0 || level_of(box) >= std::ssize(align.levels)) continue;
      if (align.sampling_ratio <= 0) workers.poll(worker);
      bins_[box].cover(align, align.levels[level_of(box)], rois + 5 * box, workers, worker);
    }
  });
  for (int64_t box = 0; box < count; ++box) {
    if (bins_[box].rows.lines.empty() || bins_[box].columns.lines.empty()) continue;
    const auto [top, bottom] = std::ranges::minmax(bins_[box].rows.lines, {}, &WeightedLine<T>::index);
    const auto image = static_cast<int64_t>(rois[5 * box]);
    reaches_[level_of(box) * align.batch + image].push_back({box, top.index, bottom.index});
  }
  cut(channels, workers.size());
}

template <class T>
void RoiBands<T>::cut(int64_t channels, int threads) {
  for (int64_t level = 0; level < std::ssize(align_.levels); ++level) {
    const Plane size = align_.levels[level].size;
    if (size.w * channels == 0) continue;
    const int64_t cached = kBandBytes / (size.w * channels * int64_t{sizeof(T)});
    const int64_t shared = ceil_div(align_.batch * size.h, kBandsPerThread * threads);
    const int64_t rows = std::max<int64_t>(std::min(cached, shared), 1);
    for (int64_t image = 0; image < align_.batch; ++image) {
      for (int64_t row = 0; row < size.h; row += rows)
        bands_.push_back({level, image, row, std::min(row + rows, size.h)});
    }
  }
}

template <class T>
void RoiBands<T>::sum(const Band& band, const T* gradient, int64_t pooled_channels, T* rows, Workers& workers,
                      int worker) const {
  const int64_t roi_size = align_.bins() * pooled_channels;
  const ImageRows<T> target{rows, band.begin, band.end, align_.levels[band.level].size.w,
                            align_.position_sensitive ? align_.channels : pooled_channels};
  std::fill_n(rows, (band.end - band.begin) * target.width * target.channels, T{0});
  int64_t added = 0;
  for (const Reach& reach : reaches_[band.level * align_.batch + band.image]) {
    if (reach.last < band.begin || reach.first >= band.end) continue;
    if (++added % kRoisPerTask == 0) workers.poll(worker);
    kernels_.spread(bins_[reach.box], gradient + reach.box * roi_size, pooled_channels, target);
  }
}

template class RoiBands<float>;
template class RoiBands<double>;

}  // namespace boxwright::cpu
