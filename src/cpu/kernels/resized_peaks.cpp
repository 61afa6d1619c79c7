// The resized map is made a row at a time, from four stretched rows of the input, and only its best row is kept.
//
// A peak is flat, so an ulp can move it to the next pixel. Multiply-adds are therefore fused just where ATen's are.
#include "cpu/kernels/resized_peaks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "cpu/simd/dispatch.h"
#include "ir/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/resized_peaks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTaps = 4;
constexpr int64_t kRowsPerPoll = 256;

/// The input lines that one output line is made from.
struct CubicTaps {
  std::array<int64_t, kTaps> lines;
  std::array<float, kTaps> weights;
};

// Keys' cubic, at distances up to 1 and from 1 to 2.
constexpr float kKeys = -0.75f;
HWY_INLINE float near_weight(float x) { return multiply_add(kKeys + 2, x, -(kKeys + 3)) * x * x + 1; }
HWY_INLINE float far_weight(float x) {
  return multiply_add(multiply_add(kKeys, x, -5 * kKeys), x, 8 * kKeys) * x - 4 * kKeys;
}

HWY_INLINE CubicTaps taps_of(int64_t output, int64_t in, int64_t out) {
  const float step = static_cast<float>(in) / static_cast<float>(out);
  const float source = multiply_add(step, static_cast<float>(output) + 0.5f, -0.5f);
  const float below = std::floor(source);
  const float before = source - below;
  const float after = 1 - before;
  CubicTaps taps{.weights = {far_weight(before + 1), near_weight(before), near_weight(after), far_weight(after + 1)}};
  for (int i = 0; i < kTaps; ++i) taps.lines[i] = std::clamp<int64_t>(static_cast<int64_t>(below) + i - 1, 0, in - 1);
  return taps;
}

HWY_INLINE void stretch(const float* row, const CubicTaps* columns, int64_t width, float* output) {
  for (int64_t x = 0; x < width; ++x) {
    const auto& [lines, weights] = columns[x];
    float sum = row[lines[1]] * weights[1];
    for (const int i : {0, 2, 3}) sum = multiply_add(row[lines[i]], weights[i], sum);
    output[x] = sum;
  }
}

/// Returns the maximum of what it writes. `width` is in whole vectors.
HWY_INLINE float blend(const std::array<const float*, kTaps>& rows, const std::array<float, kTaps> weights,
                       int64_t width, float* output) {
  Floats top = splat(-std::numeric_limits<float>::infinity());
  auto saw_nan = hn::IsNaN(top);
  for (int64_t x = 0; x < width; x += kFloatLanes) {
    Floats sum = hn::Mul(load(rows[1] + x), splat(weights[1]));
    for (const int i : {0, 2, 3}) sum = hn::MulAdd(load(rows[i] + x), splat(weights[i]), sum);
    store(sum, output + x);
    top = hn::Max(top, sum);
    saw_nan = hn::Or(saw_nan, hn::IsNaN(sum));
  }
  if (!hn::AllFalse(FloatTag(), saw_nan)) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(hn::MaxOfLanes(FloatTag(), top));
}

std::pair<float, int64_t> find_peak(const float* map, Plane in, Plane out, Workers& workers, int worker) {
  // Rows are filled up to whole vectors with their last pixel, whose copies never come first.
  const int64_t width = round_up(out.w, kFloatLanes);
  auto* memory = workers.scratch<std::byte>(worker, width * int64_t{sizeof(CubicTaps) + (kTaps + 2) * sizeof(float)});
  auto* columns = reinterpret_cast<CubicTaps*>(memory);
  auto* stretched = reinterpret_cast<float*>(columns + width);
  float* row = stretched + kTaps * width;
  float* best_row = row + width;
  for (int64_t x = 0; x < width; ++x) columns[x] = taps_of(std::min(x, out.w - 1), in.w, out.w);

  std::array<int64_t, kTaps> held{-1, -1, -1, -1};
  float best = 0;
  int64_t best_y = 0;
  for (int64_t y = 0; y < out.h && !std::isnan(best); ++y) {
    if (y % kRowsPerPoll == kRowsPerPoll - 1) workers.poll(worker);
    const CubicTaps taps = taps_of(y, in.h, out.h);
    std::array<const float*, kTaps> rows{};
    for (int i = 0; i < kTaps; ++i) {
      const int64_t line = taps.lines[i];
      float* slot = stretched + line % kTaps * width;
      if (std::exchange(held[line % kTaps], line) != line) stretch(map + line * in.w, columns, width, slot);
      rows[i] = slot;
    }
    const float top = blend(rows, taps.weights, width, row);
    if (y > 0 && top <= best) continue;
    best = top;
    best_y = y;
    std::swap(row, best_row);
  }
  int64_t x = 0;
  while (best_row[x] != best && !std::isnan(best_row[x])) ++x;
  return {best_row[x], best_y * out.w + x};
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void resized_peaks(const Heatmaps& maps, const float* sizes, float* values, int64_t* positions, Workers& workers) {
  constexpr float kLongestSide = 0x1p20f;
  constexpr float kMostPixels = 0x1p28f;
  for (int64_t box = 0; box < maps.boxes; ++box) {
    const float h = sizes[2 * box];
    const float w = sizes[2 * box + 1];
    if (h >= 1 && w >= 1 && std::max(h, w) <= kLongestSide && h * w <= kMostPixels) continue;
    bad_input("keypoints: box ", box, " is ", h, " x ", w,
              " pixels, but its sides must be from 1 to 2^20, and its area at most 2^28");
  }
  const int64_t count = maps.boxes * maps.channels;
  const int64_t pixels = maps.size.h * maps.size.w;
  if (count > 0 && pixels == 0) {
    bad_input("keypoints: expected heatmaps of at least 1x1 pixels, but got ", maps.size.h, "x", maps.size.w);
  }
  const auto kernel = BOXWRIGHT_DISPATCH(find_peak);
  workers.for_each(count, [&](int64_t map, int worker) {
    const float* size = sizes + 2 * (map / maps.channels);
    const Plane out{static_cast<int64_t>(size[0]), static_cast<int64_t>(size[1])};
    std::tie(values[map], positions[map]) = kernel(maps.data + map * pixels, maps.size, out, workers, worker);
  });
}

}  // namespace boxwright::cpu
#endif
