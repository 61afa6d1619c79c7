#include "quantization/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace boxwright::quantization {
namespace {

constexpr int kDroppedBits = 18;  // This leaves the sign, the exponent and five more: bins are up to 3% wide.
constexpr uint32_t kBins = 1U << (32 - kDroppedBits);

float middle_of(uint32_t bin) { return std::bit_cast<float>(bin << kDroppedBits | 1U << (kDroppedBits - 1)); }

double step_of(const Range& range) { return (range.high - range.low) / ops::ByteGrid::kLastByte; }

}  // namespace

void Range::include(const Range& other) {
  low = std::min(low, other.low);
  high = std::max(high, other.high);
}

bool Range::suits_a_grid() const {
  // Ranges are joined later, which can double their length.
  return step_of(*this) >= ops::ByteGrid::kLeastScale && 2 * step_of(*this) <= ops::ByteGrid::kMostScale;
}

bool Range::dwarfs(const Range& other) const {
  constexpr double kMostTimesAsWide = 8;
  return other.suits_a_grid() && step_of(*this) > kMostTimesAsWide * step_of(other);
}

ops::ByteGrid Range::grid() const {
  const double scale = static_cast<float>(step_of(*this));
  return {{scale, std::round(std::abs(low) / scale)}};
}

void Statistics::add(const Tensor& x) {
  const int64_t count = x.element_count();
  if (count == 0) return;
  const int64_t channels = x.shape.back();
  counts_.resize(kBins);
  channel_sums.resize(channels);
  rows += count / channels;

  int64_t* const counts = counts_.data();
  double* const sums = channel_sums.data();
  auto low = static_cast<float>(extremes_.low);
  auto high = static_cast<float>(extremes_.high);
  const auto* const first = static_cast<const float*>(x.data);
  for (const float* row = first; row < first + count; row += channels) {
    for (int64_t i = 0; i < channels; ++i) {
      const float value = row[i];
      ++counts[std::bit_cast<uint32_t>(value) >> kDroppedBits];
      sums[i] += value;
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
  }
  extremes_ = {low, high};
}

bool Statistics::is_finite() const {
  return std::ranges::all_of(channel_sums, [](double sum) { return std::isfinite(sum); });
}

double Statistics::squared_error(const Range& range) const {
  const double of_rounding = step_of(range) * step_of(range) / 12;
  double total = 0;
  for (uint32_t bin = 0; bin < counts_.size(); ++bin) {
    if (counts_[bin] == 0) continue;
    const double value = std::clamp<double>(middle_of(bin), extremes_.low, extremes_.high);
    const double clipped = value - std::clamp(value, range.low, range.high);
    total += static_cast<double>(counts_[bin]) * (clipped * clipped + std::min(of_rounding, value * value));
  }
  return total;
}

Range Statistics::best_range() const {
  constexpr int kTriesPerHalving = 8;
  constexpr int kTries = 4 * kTriesPerHalving;
  Range best = extremes_;
  double least = squared_error(best);
  for (double Range::*end : {&Range::high, &Range::low}) {
    for (int i = 1; i <= kTries && extremes_.*end != 0; ++i) {
      Range narrower = best;
      narrower.*end = extremes_.*end * std::exp2(-static_cast<double>(i) / kTriesPerHalving);
      const double error = squared_error(narrower);
      if (error >= least) continue;
      least = error;
      best = narrower;
    }
  }
  return best;
}

}  // namespace boxwright::quantization
