#include "cpu/kernels/roi_bins.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "cpu/kernels/rois.h"

namespace boxwright::cpu {
namespace {

// Past this, floats cannot tell samples apart, and the image is a vanishing part of the bin.
constexpr float kMostAdaptiveSamples = 0x1p24f;
constexpr int64_t kSamplesPerPoll = 1 << 20;

/// The samples along one side of a RoI.
template <class T>
class Side {
 public:
  Side(const RoiAlign& align, T low, T high, T scale, int64_t bins) : bins_(bins), samples_(align.sampling_ratio) {
    const T shift = align.aligned ? 0.5 : 0;
    start_ = low * scale - shift;
    const T extent = high * scale - shift - start_;
    bin_size_ = (align.aligned ? extent : std::max<T>(extent, 1)) / static_cast<T>(bins);
    if (samples_ <= 0) {
      samples_ = bin_size_ > 0 && bin_size_ <= kMostAdaptiveSamples ? static_cast<int64_t>(std::ceil(bin_size_)) : 0;
    }
  }

  T samples() const { return static_cast<T>(samples_); }
  bool too_thin() const { return samples_ == 0 && std::ceil(bin_size_) == 0; }

  /// Lists the lines under each bin, of an image that has `size` of them.
  void list(int64_t size, BinnedLines<T>& binned, Workers& workers, int worker) const {
    binned.lines.clear();
    binned.lines.reserve(4 * bins_);
    binned.starts.assign(bins_ + 1, 0);
    for (int64_t bin = 0; bin < bins_; ++bin) {
      if (size > 0) sample_bin(bin, size, binned, workers, worker);
      binned.starts[bin + 1] = std::ssize(binned.lines);
    }
  }

 private:
  T coordinate(int64_t bin, int64_t sample) const {
    return start_ + static_cast<T>(bin) * bin_size_ + (static_cast<T>(sample) + T{0.5}) * bin_size_ / samples();
  }

  /// Coordinates must ascend.
  int64_t first_sample_in_image(int64_t bin) const {
    if (!(coordinate(bin, 0) < -1)) return 0;
    int64_t first = 0;
    for (int64_t last = samples_; first < last;) {
      const int64_t middle = first + (last - first) / 2;
      if (coordinate(bin, middle) < -1)
        first = middle + 1;
      else
        last = middle;
    }
    return first;
  }

  void sample_bin(int64_t bin, int64_t size, BinnedLines<T>& binned, Workers& workers, int worker) const {
    const bool ascending = bin_size_ > 0;
    for (int64_t sample = ascending ? first_sample_in_image(bin) : 0; sample < samples_; ++sample) {
      if (sample % kSamplesPerPoll == kSamplesPerPoll - 1) workers.poll(worker);
      const T at = coordinate(bin, sample);
      if (at >= -1 && at <= static_cast<T>(size)) {
        const T inside = std::max<T>(at, 0);
        const int64_t low = std::min(static_cast<int64_t>(inside), size - 1);
        const T fraction = low == size - 1 ? 0 : inside - static_cast<T>(low);
        add(binned, bin, low, 1 - fraction);
        add(binned, bin, std::min(low + 1, size - 1), fraction);
      } else if (ascending) {
        return;
      }
    }
  }

  /// Samples move one way, so a line that is already listed is among the last three.
  static void add(BinnedLines<T>& binned, int64_t bin, int64_t index, T weight) {
    const int64_t count = std::ssize(binned.lines);
    for (int64_t i = count - 1; i >= std::max(binned.starts[bin], count - 3); --i) {
      if (binned.lines[i].index != index) continue;
      binned.lines[i].weight += weight;
      return;
    }
    binned.lines.push_back({index, weight});
  }

  int64_t bins_;
  int64_t samples_;
  T start_ = 0;
  T bin_size_ = 0;
};

template <class T>
void list_whole_lines(T low, T high, int64_t bins, int64_t size, BinnedLines<T>& binned) {
  binned.lines.clear();
  binned.starts.assign(bins + 1, 0);
  for (int64_t bin = 0; bin < bins; ++bin) {
    const auto [begin, end] = lines_under(low, high, bin, bins, 0, size);
    for (int64_t line = begin; line < end; ++line) binned.lines.push_back({line, 1 / static_cast<T>(end - begin)});
    binned.starts[bin + 1] = std::ssize(binned.lines);
  }
}

}  // namespace

template <class T>
void RoiBins<T>::cover(const RoiAlign& align, const RoiAlign::Level& level, const T* roi, Workers& workers,
                       int worker) {
  const auto scale = static_cast<T>(level.spatial_scale);
  position_sensitive = align.position_sensitive;
  if (align.whole_pixels) {
    list_whole_lines(roi[1] * scale, roi[3] * scale, align.pooled.w, level.size.w, columns);
    list_whole_lines(roi[2] * scale, roi[4] * scale, align.pooled.h, level.size.h, rows);
    divisor = 1;
    return;
  }
  const Side<T> across(align, roi[1], roi[3], scale, align.pooled.w);
  const Side<T> down(align, roi[2], roi[4], scale, align.pooled.h);
  across.list(level.size.w, columns, workers, worker);
  down.list(level.size.h, rows, workers, worker);
  const bool is_undefined = position_sensitive && (down.too_thin() || across.too_thin());
  divisor = is_undefined ? 0 : std::max<T>(down.samples() * across.samples(), 1);
}

template <class T>
std::vector<int64_t> in_spatial_order(const T* rois, const int64_t* roi_levels, int64_t count) {
  const auto place = [&](int64_t box) {
    const T top = rois[5 * box + 2];
    return std::tuple(roi_levels ? roi_levels[box] : 0, static_cast<int64_t>(rois[5 * box]), std::isnan(top) ? 0 : top);
  };
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), int64_t{0});
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return place(a) < place(b); });
  return order;
}

template struct RoiBins<float>;
template struct RoiBins<double>;
template std::vector<int64_t> in_spatial_order(const float*, const int64_t*, int64_t);
template std::vector<int64_t> in_spatial_order(const double*, const int64_t*, int64_t);

}  // namespace boxwright::cpu
