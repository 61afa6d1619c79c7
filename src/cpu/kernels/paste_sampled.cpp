// Each mask row is stretched once, and output rows are blends of two stretched rows.
#include "cpu/kernels/paste_sampled.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "ir/error.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kSampledBandRows = 128;

/// A sample lies `weight` of the way from line `low` of the mask to the next. Either may be outside it.
struct Position {
  int64_t low;
  float weight;
};

/// The pixels of [begin, end) that one side of a box covers, and where each falls in the mask.
class SampledSide {
 public:
  SampledSide(float low, float high, int64_t mask_size, int64_t begin, int64_t end)
      : low_(low), length_(high - low), mask_size_(static_cast<float>(mask_size)) {
    if (!std::isfinite(length_) || length_ == 0) return;
    const auto inside = [&](double at) { return static_cast<int64_t>(std::clamp<double>(at, begin, end)); };
    first = inside(std::floor(low) - 1);
    count = std::max<int64_t>(inside(std::ceil(high) + 1) - first, 0);
  }

  /// The steps are those of grid_sample on coordinates in [-1, 1], so that they round alike.
  Position operator[](int64_t index) const {
    const float normalised = (static_cast<float>(first + index) + 0.5f - low_) / length_ * 2 - 1;
    const float at = std::clamp((normalised + 1) * (mask_size_ / 2) - 0.5f, -2.f, mask_size_);
    return {static_cast<int64_t>(std::floor(at)), at - std::floor(at)};
  }

  int64_t first = 0;
  int64_t count = 0;

 private:
  float low_;
  float length_;
  float mask_size_;
};

/// One row of a mask, at the width of its box.
struct StretchedRow {
  void hold(const float* mask, Plane size, int64_t row, const std::vector<Position>& columns) {
    if (!values.empty() && source == row) return;
    source = row;
    values.assign(columns.size(), 0);
    if (row < 0 || row >= size.h) return;
    const auto pixel = [&](int64_t x) { return x >= 0 && x < size.w ? mask[row * size.w + x] : 0; };
    std::ranges::transform(columns, values.begin(), [&](const Position& column) {
      return pixel(column.low) * (1 - column.weight) + pixel(column.low + 1) * column.weight;
    });
  }

  std::vector<float> values;
  int64_t source = 0;
};

/// Wraps around, as a cast of a tensor does.
uint8_t level_of(float sample) {
  const float level = sample * 255;
  return std::abs(level) < 0x1p31f ? static_cast<uint8_t>(static_cast<int32_t>(level)) : 0;
}

void blend(const float* low, const float* high, float weight, float threshold, uint8_t* output, int64_t count) {
  const auto sample = [&](int64_t x) { return low[x] * (1 - weight) + high[x] * weight; };
  if (threshold >= 0) {
    for (int64_t x = 0; x < count; ++x) output[x] = static_cast<uint8_t>(sample(x) >= threshold);
  } else {
    for (int64_t x = 0; x < count; ++x) output[x] = level_of(sample(x));
  }
}

}  // namespace

void paste_sampled(const float* masks, const float* boxes, uint8_t* output, int64_t count, Plane mask, Plane image,
                   float threshold, Workers& workers) {
  if (count > 0 && (mask.h == 0 || mask.w == 0)) {
    bad_input("paste_masks: expected masks of at least 1x1 pixels, but got ", mask.h, "x", mask.w);
  }
  const int64_t bands = ceil_div(image.h, kSampledBandRows);
  workers.for_each(count * bands, [&](int64_t task, int) {
    const int64_t index = task / bands;
    const int64_t band_top = task % bands * kSampledBandRows;
    const float* box = boxes + 4 * index;
    const SampledSide across(box[0], box[2], mask.w, 0, image.w);
    const SampledSide down(box[1], box[3], mask.h, band_top, std::min(image.h, band_top + kSampledBandRows));
    if (across.count == 0 || down.count == 0) return;

    std::vector<Position> columns(across.count);
    for (int64_t x = 0; x < across.count; ++x) columns[x] = across[x];
    const float* source = masks + index * mask.h * mask.w;
    StretchedRow low;
    StretchedRow high;
    for (int64_t y = 0; y < down.count; ++y) {
      const Position rows = down[y];
      if (rows.low == high.source) std::swap(low, high);
      low.hold(source, mask, rows.low, columns);
      high.hold(source, mask, rows.low + 1, columns);
      uint8_t* row = output + (index * image.h + down.first + y) * image.w + across.first;
      blend(low.values.data(), high.values.data(), rows.weight, threshold, row, across.count);
    }
  });
}

}  // namespace boxwright::cpu
