// Each input row is stretched once, and output rows are blends of two stretched rows.
#include "cpu/kernels/bilinear.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/bilinear.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void blend(const float* HWY_RESTRICT low, const float* HWY_RESTRICT high, float weight,
                      float* HWY_RESTRICT output, int64_t count) {
  for (int64_t i = 0; i < count; ++i) output[i] = multiply_add(low[i], 1 - weight, high[i] * weight);
}

HWY_INLINE void stretch_pixels(const float* row, int64_t channels, std::span<const Blend> columns, float* output) {
  for (const Blend& column : columns) {
    blend(row + column.low * channels, row + column.high * channels, column.weight, output, channels);
    output += channels;
  }
}

void stretch(const float* row, int64_t channels, std::span<const Blend> columns, float* output) {
  if (channels == 1) return stretch_pixels(row, 1, columns, output);
  if (channels == 3) return stretch_pixels(row, 3, columns, output);
  stretch_pixels(row, channels, columns, output);
}

void sample_patch(const float* image, int64_t channels, const LinearAxis& down, const LinearAxis& across,
                  const BilinearPatch& patch, Workers& workers, int worker) {
  const int64_t width = patch.columns * channels;
  const int64_t table_bytes = round_up(patch.columns * int64_t{sizeof(Blend)}, kCacheLine);
  auto* memory = workers.scratch<std::byte>(worker, table_bytes + 2 * width * int64_t{sizeof(float)});
  const std::span columns(reinterpret_cast<Blend*>(memory), patch.columns);
  for (int64_t x = 0; x < patch.columns; ++x) columns[x] = across[patch.left + x];

  struct StretchedRow {
    float* values;
    int64_t source = -1;
  };
  StretchedRow low{reinterpret_cast<float*>(memory + table_bytes)};
  StretchedRow high{low.values + width};
  const auto hold = [&](StretchedRow& row, int64_t source) {
    if (row.source != source) stretch(image + source * across.input_size() * channels, channels, columns, row.values);
    row.source = source;
  };
  for (int64_t y = 0; y < patch.rows; ++y) {
    const Blend rows = down[patch.top + y];
    if (rows.low == high.source) std::swap(low, high);
    hold(low, rows.low);
    hold(high, rows.high);
    blend(low.values, high.values, rows.weight, patch.output + y * patch.row_stride, width);
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

float resize_step(int64_t in, int64_t out, std::optional<double> factor) {
  return factor && *factor > 0 ? static_cast<float>(1 / *factor) : static_cast<float>(in) / static_cast<float>(out);
}

LinearAxis::LinearAxis(int64_t in, int64_t out, bool small_output, bool align_corners, std::optional<double> factor)
    : in_(in),
      same_size_(in == out),
      fused_(small_output),
      align_corners_(align_corners),
      step_(resize_step(in, out, factor)) {
  if (align_corners) step_ = out > 1 ? resize_step(in - 1, out - 1, std::nullopt) : 0;
}

Blend LinearAxis::operator[](int64_t output) const {
  if (same_size_) return {output, output, 0};
  const auto position = static_cast<float>(output);
  // Fusing this multiply-add moves the weight by up to an ulp of the coordinate, so it is done where ATen does it.
  const float centred = fused_ ? std::fma(step_, position + 0.5f, -0.5f) : step_ * (position + 0.5f) - 0.5f;
  const float source = align_corners_ ? step_ * position : std::max(0.f, centred);
  const int64_t low = source < static_cast<float>(in_) ? static_cast<int64_t>(source) : in_ - 1;
  return {low, std::min(low + 1, in_ - 1), std::clamp(source - static_cast<float>(low), 0.f, 1.f)};
}

void sample_bilinear(const float* image, int64_t channels, const LinearAxis& down, const LinearAxis& across,
                     const BilinearPatch& patch, Workers& workers, int worker) {
  BOXWRIGHT_DISPATCH(sample_patch)(image, channels, down, across, patch, workers, worker);
}

}  // namespace boxwright::cpu
#endif
