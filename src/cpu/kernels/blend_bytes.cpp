#include "cpu/kernels/blend_bytes.h"

#include <algorithm>
#include <array>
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

void blend_across(const uint8_t* line, std::span<const BlendTap> taps, int16_t* blended) {
  for (const auto& [places, weights] : taps) {
    *blended++ = static_cast<int16_t>((line[places[0]] * weights[0] + line[places[1]] * weights[1]) >> 4);
  }
}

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
  std::vector<BlendTap> across(width);
  for (int64_t i = 0; i < width; ++i) across[i] = tap_at(columns, i, size.w);

  workers.for_ranges(
      planes * height, kBlendedPerTask / std::max<int64_t>(width, 1), [&](int64_t begin, int64_t end, int worker) {
        // Neighbouring old rows take turns in two slots, so an enlargement blends each across only once.
        auto* slots = workers.scratch<int16_t>(worker, 2 * width);
        std::array<int64_t, 2> held{-1, -1};
        const auto blended = [&](int64_t line) {
          int16_t* slot = slots + line % 2 * width;
          if (std::exchange(held[line % 2], line) != line) blend_across(x + line * size.w, across, slot);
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
