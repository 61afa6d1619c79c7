// A bin's samples form a grid and their weights are products, so each axis is sampled on its own. Samples that touch
// the same pixel are merged, and a bin becomes one weighted sum over the distinct pixels under it.
#include "cpu/kernels/roi_align.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <vector>

#include "cpu/kernels/grain.h"
#include "cpu/kernels/taps.h"

namespace boxwright::cpu {
namespace {

// Past this, floats cannot tell samples apart, and the image is a vanishing part of the bin.
constexpr float kMostAdaptiveSamples = 0x1p24f;
constexpr int64_t kSamplesPerPoll = 1 << 20;

struct WeightedLine {
  int64_t index;
  float weight;
};

/// The rows, or the columns, under each bin of one RoI.
class BinnedAxis {
 public:
  BinnedAxis(const RoiAlign& align, int64_t bins, Workers& workers, int worker)
      : align_(align), workers_(workers), worker_(worker), starts_(bins + 1) {}

  void cover(float low, float high, float scale, int64_t size) {
    const float shift = align_.aligned ? 0.5f : 0;
    start_ = low * scale - shift;
    const float extent = high * scale - shift - start_;
    const int64_t bins = std::ssize(starts_) - 1;
    bin_size_ = (align_.aligned ? extent : std::max(extent, 1.f)) / static_cast<float>(bins);
    samples_ = align_.sampling_ratio;
    if (samples_ <= 0) {
      samples_ = bin_size_ > 0 && bin_size_ <= kMostAdaptiveSamples ? static_cast<int64_t>(std::ceil(bin_size_)) : 0;
    }
    lines_.clear();
    for (int64_t bin = 0; bin < bins; ++bin) {
      if (size > 0) sample_bin(bin, size);
      starts_[bin + 1] = lines_.size();
    }
  }

  std::span<const WeightedLine> lines(int64_t bin) const {
    return {lines_.data() + starts_[bin], lines_.data() + starts_[bin + 1]};
  }

  int64_t samples() const { return samples_; }
  bool too_thin() const { return samples_ == 0 && std::ceil(bin_size_) == 0; }

 private:
  float coordinate(int64_t bin, int64_t sample) const {
    return start_ + static_cast<float>(bin) * bin_size_ +
           (static_cast<float>(sample) + 0.5f) * bin_size_ / static_cast<float>(samples_);
  }

  /// Coordinates must ascend.
  int64_t first_sample_in_image(int64_t bin) const {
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

  void sample_bin(int64_t bin, int64_t size) {
    const bool ascending = bin_size_ > 0;
    for (int64_t sample = ascending ? first_sample_in_image(bin) : 0; sample < samples_; ++sample) {
      if (sample % kSamplesPerPoll == kSamplesPerPoll - 1) workers_.poll(worker_);
      const float at = coordinate(bin, sample);
      if (at >= -1 && at <= static_cast<float>(size)) {
        const float inside = std::max(at, 0.f);
        const int64_t low = std::min(static_cast<int64_t>(inside), size - 1);
        const float fraction = low == size - 1 ? 0 : inside - static_cast<float>(low);
        add(bin, low, 1 - fraction);
        add(bin, std::min(low + 1, size - 1), fraction);
      } else if (ascending) {
        return;
      }
    }
  }

  /// Samples move one way, so a line that is already listed is among the last three.
  void add(int64_t bin, int64_t index, float weight) {
    for (size_t i = lines_.size(); i > starts_[bin] && i + 3 > lines_.size(); --i) {
      if (lines_[i - 1].index != index) continue;
      lines_[i - 1].weight += weight;
      return;
    }
    lines_.push_back({index, weight});
  }

  const RoiAlign& align_;
  Workers& workers_;
  int worker_;
  float start_ = 0;
  float bin_size_ = 0;
  int64_t samples_ = 0;
  std::vector<WeightedLine> lines_;
  std::vector<size_t> starts_;
};

class RoiPooler {
 public:
  RoiPooler(const RoiAlign& align, Workers& workers, int worker)
      : align_(align),
        rows_(align, align.pooled.h, workers, worker),
        columns_(align, align.pooled.w, workers, worker) {}

  void pool(const float* roi, const FeatureLevel& level, float* output) {
    const auto scale = static_cast<float>(level.spatial_scale);
    columns_.cover(roi[1], roi[3], scale, level.size.w);
    rows_.cover(roi[2], roi[4], scale, level.size.h);
    float samples = std::max(static_cast<float>(rows_.samples()) * static_cast<float>(columns_.samples()), 1.f);
    if (align_.position_sensitive && (rows_.too_thin() || columns_.too_thin())) samples = 0;
    const int64_t channels = align_.channels;
    const int64_t width = align_.pooled_channels();
    const float* image = level.data + static_cast<int64_t>(roi[0]) * level.size.h * level.size.w * channels;
    for (int64_t y = 0; y < align_.pooled.h; ++y) {
      for (int64_t x = 0; x < align_.pooled.w; ++x, output += width) {
        taps_.clear();
        for (const WeightedLine row : rows_.lines(y)) {
          for (const WeightedLine column : columns_.lines(x)) {
            taps_.push_back({image + (row.index * level.size.w + column.index) * channels, row.weight * column.weight});
          }
        }
        kernels_.weighted_mean(taps_, samples, output, width);
        if (align_.position_sensitive) image += width;
      }
    }
  }

 private:
  const RoiAlign& align_;
  TapKernels kernels_ = tap_kernels();
  BinnedAxis rows_;
  BinnedAxis columns_;
  std::vector<Tap> taps_;
};

/// The RoIs by level, image and top edge: neighbours then find their pixels in the cache.
std::vector<int64_t> in_spatial_order(const float* rois, const int64_t* roi_levels, int64_t count) {
  const auto place = [&](int64_t box) {
    const float top = rois[5 * box + 2];
    return std::tuple(roi_levels ? roi_levels[box] : 0, rois[5 * box], std::isnan(top) ? 0 : top);
  };
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), int64_t{0});
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return place(a) < place(b); });
  return order;
}

}  // namespace

void roi_align(const RoiAlign& align, const float* rois, const int64_t* roi_levels, int64_t count, float* output,
               Workers& workers) {
  check_images(align.position_sensitive ? "ps_roi_align" : "roi_align", rois, count, align.batch);
  const int64_t roi_size = align.pooled.h * align.pooled.w * align.pooled_channels();
  if (roi_size == 0) return;
  const std::vector<int64_t> order = in_spatial_order(rois, roi_levels, count);
  workers.for_ranges(count, 2 * grain_for(roi_size), [&](int64_t begin, int64_t end, int worker) {
    RoiPooler pooler(align, workers, worker);
    for (const int64_t box : std::span(order).subspan(begin, end - begin)) {
      if (align.sampling_ratio <= 0) workers.poll(worker);  // One adaptive RoI may read the whole image.
      const int64_t level = roi_levels ? roi_levels[box] : 0;
      if (level >= 0 && level < std::ssize(align.levels)) {
        pooler.pool(rois + 5 * box, align.levels[level], output + box * roi_size);
      } else {
        std::fill_n(output + box * roi_size, roi_size, 0.f);
      }
    }
  });
}

}  // namespace boxwright::cpu
