#include "cpu/kernels/blend_bytes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

namespace boxwright::cpu {
namespace {

constexpr int32_t kWholeWeight = 2048;
constexpr int64_t kBlendedPerTask = int64_t{1} << 15;

struct BlendTap {
  std::array<int64_t, 2> places;
  std::array<int16_t, 2> weights;
};

BlendTap tap_at(BlendTaps taps, int64_t index, int64_t length) {
  const int64_t first = taps.places[index];
  const int32_t weight = std::clamp(taps.weights[index], 0, kWholeWeight);
  return {{std::clamp<int64_t>(first, 0, length - 1), std::clamp<int64_t>(first + 1, 0, length - 1)},
          {static_cast<int16_t>(kWholeWeight - weight), static_cast<int16_t>(weight)}};
}

/// Blends lines across. Each pair of neighbours is fetched as one word, and the arithmetic is then done in vectors.
class ColumnBlend {
 public:
  ColumnBlend(BlendTaps taps, int64_t length) : length_(length) {
    for (int64_t i = 0; i < std::ssize(taps.places); ++i) {
      const auto [places, weights] = tap_at(taps, i, length);
      const int64_t left = std::max<int64_t>(std::min(places[0], length - 2), 0);
      lefts_.push_back(static_cast<int32_t>(left));
      // At an edge, both taps are on one pixel.
      right_weights_.push_back(
          static_cast<int16_t>((places[0] > left ? weights[0] : 0) + (places[1] > left ? weights[1] : 0)));
    }
  }

  void operator()(const uint8_t* line, int16_t* __restrict blended) const {
    const std::array<uint8_t, 2> padded{line[0], 0};
    if (length_ == 1) line = padded.data();
    const int64_t count = std::ssize(lefts_);
    for (int64_t x = 0; x < count; ++x) std::memcpy(blended + x, line + lefts_[x], sizeof(int16_t));
    // (left * (2048 - weight) + right * weight) >> 4, in steps that each fit 16 bits.
    for (int64_t x = 0; x < count; ++x) {
      const auto left = static_cast<int16_t>(blended[x] & 0xFF);
      const auto rise = static_cast<int16_t>((blended[x] >> 8 & 0xFF) - left);
      const int16_t weight = right_weights_[x];
      blended[x] = static_cast<int16_t>(left * (kWholeWeight >> 4) + rise * (weight >> 4) +
                                        (static_cast<int16_t>(rise * (weight & 15)) >> 4));
    }
  }

 private:
  static_assert(std::endian::native == std::endian::little);

  int64_t length_;
  std::vector<int32_t> lefts_;
  std::vector<int16_t> right_weights_;
};

/// The compiler makes each product one instruction on 16-bit lanes.
void blend_down(const int16_t* upper, const int16_t* lower, std::array<int16_t, 2> weights, int64_t count,
                uint8_t* __restrict out) {
  const auto high_half = [](int16_t a, int16_t b) { return static_cast<int16_t>((a * b) >> 16); };
  for (int64_t x = 0; x < count; ++x) {
    out[x] = static_cast<uint8_t>((high_half(upper[x], weights[0]) + high_half(lower[x], weights[1]) + 2) >> 2);
  }
}

}  // namespace

void blend_bytes(const uint8_t* x, int64_t planes, Plane size, BlendTaps rows, BlendTaps columns, uint8_t* out,
                 Workers& workers) {
  const int64_t height = std::ssize(rows.places);
  const int64_t width = std::ssize(columns.places);
  const ColumnBlend blend_across(columns, size.w);

  workers.for_ranges(
      planes * height, kBlendedPerTask / std::max<int64_t>(width, 1), [&](int64_t begin, int64_t end, int worker) {
        // Neighbouring old rows take turns in two slots, so an enlargement blends each across only once.
        auto* slots = workers.scratch<int16_t>(worker, 2 * width);
        std::array<int64_t, 2> held{-1, -1};
        const auto blended = [&](int64_t line) {
          int16_t* slot = slots + line % 2 * width;
          if (std::exchange(held[line % 2], line) != line) blend_across(x + line * size.w, slot);
          return slot;
        };
        for (int64_t row = begin; row < end; ++row) {
          const auto [places, weights] = tap_at(rows, row % height, size.h);
          const int64_t top = row / height * size.h;
          const int16_t* upper = blended(top + places[0]);
          blend_down(upper, weights[1] != 0 ? blended(top + places[1]) : upper, weights, width, out + row * width);
        }
      });
}

}  // namespace boxwright::cpu
