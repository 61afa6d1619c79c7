#include "cpu/dense/winograd_transforms.h"

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/dense/strip_kernels.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dense/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/dense/winograd_forms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {
namespace {

// A tile has more streams than the hardware prefetcher follows.
constexpr int64_t kPrefetchFloats = 2 * kLineFloats;

// In the loops over channels, a last partial vector steps back and repeats some channels.

template <class Form>
float transform_input(const float* const* pixels, const float* scales, int64_t channels, float* points,
                      int64_t point_stride) {
  constexpr int kSide = Form::kPoints;
  // Sums that start here make up for squares that underflow, and are never subnormal, which would be slow.
  const Floats least = splat(std::numeric_limits<float>::min());
  Floats energy = least;
  for (int64_t next = 0; next < channels; next += kFloatLanes) {
    const int64_t channel = std::min(next, channels - kFloatLanes);
    Floats columns[kSide][kSide];
    Floats squares = least;
    BOXWRIGHT_NO_UNROLL for (int x = 0; x < kSide; ++x) {
      Floats column[kSide];
      BOXWRIGHT_UNROLL for (int y = 0; y < kSide; ++y) {
        const float* pixel = pixels[y * kSide + x] + channel;
        __builtin_prefetch(pixel + kPrefetchFloats);
        column[y] = load(pixel);
      }
      Floats sum = least;
      BOXWRIGHT_UNROLL for (int y = 0; y < kSide; ++y) sum = hn::MulAdd(column[y], column[y], sum);
      squares = hn::Add(squares, sum);
      Form::input(column, columns[x]);
    }
    const Floats scale = hn::Max(load(scales + channel), splat(0x1p-63F));
    energy = hn::MulAdd(hn::Mul(scale, scale), squares, energy);
    float* point = points + channel;
    BOXWRIGHT_NO_UNROLL for (int y = 0; y < kSide; ++y) {
      Floats row[kSide];
      Floats results[kSide];
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x) row[x] = columns[x][y];
      Form::input(row, results);
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x, point += point_stride) {
        __builtin_prefetch(point + kPrefetchFloats);
        store(results[x], point);
      }
    }
  }
  return hn::GetLane(hn::SumOfLanes(FloatTag(), energy));
}

template <class Form>
void transform_weights(const float* taps, int64_t tap_stride, int64_t count, int64_t row, float* points,
                       int64_t point_stride) {
  constexpr int kTaps = Form::kTaps;
  Floats row_factors[kTaps];
  BOXWRIGHT_UNROLL for (int y = 0; y < kTaps; ++y) row_factors[y] = splat(Form::kWeights[row][y]);
  // The taps often share a cache set that cannot hold them all, so they are read a column at a time.
  constexpr int64_t kChunk = 64;
  float mixed[kTaps][kChunk];
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t length = std::min(kChunk, count - first);
    BOXWRIGHT_NO_UNROLL for (int x = 0; x < kTaps; ++x) {
      BOXWRIGHT_NO_UNROLL for (int64_t i = 0; i < length; i += kFloatLanes) {
        Floats sum = hn::Zero(FloatTag());
        BOXWRIGHT_UNROLL for (int y = 0; y < kTaps; ++y) {
          const float* tap = taps + (y * kTaps + x) * tap_stride + first + i;
          prefetch_to_l2(tap + 2 * kChunk);
          sum = hn::MulAdd(row_factors[y], load(tap), sum);
        }
        store(sum, mixed[x] + i);
      }
    }
    BOXWRIGHT_NO_UNROLL for (int64_t i = 0; i < length; i += kFloatLanes) {
      Floats values[kTaps];
      BOXWRIGHT_UNROLL for (int x = 0; x < kTaps; ++x) values[x] = load(mixed[x] + i);
      BOXWRIGHT_UNROLL for (int point = 0; point < Form::kDistinctPoints; ++point) {
        // The even taps come first, since opposite points share their sum.
        Floats sum = hn::Zero(FloatTag());
        BOXWRIGHT_UNROLL for (int x = 0; x < kTaps; x += 2) sum = scaled_add(Form::kWeights[point][x], values[x], sum);
        BOXWRIGHT_UNROLL for (int x = 1; x < kTaps; x += 2) sum = scaled_add(Form::kWeights[point][x], values[x], sum);
        store(sum, points + point * point_stride + first + i);
      }
    }
  }
}

template <class Form>
bool transform_output(const float* points, int64_t point_stride, int64_t channels, const TileTargets& targets) {
  constexpr int kSide = Form::kPoints;
  constexpr int kOutputs = Form::kOutputs;
  Floats total = hn::Zero(FloatTag());  // Any NaN or infinity stays in it.
  for (int64_t next = 0; next < channels; next += kFloatLanes) {
    const int64_t channel = std::min(next, channels - kFloatLanes);
    Floats rows[kSide][kOutputs];
    const float* point = points + channel;
    BOXWRIGHT_NO_UNROLL for (int y = 0; y < kSide; ++y) {
      Floats row[kSide];
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x, point += point_stride) {
        __builtin_prefetch(point + kPrefetchFloats);
        row[x] = load(point);
      }
      Floats results[kOutputs];
      Form::output(row, results);
      BOXWRIGHT_UNROLL for (int x = 0; x < kOutputs; ++x) rows[y][x] = results[x];
    }
    BOXWRIGHT_NO_UNROLL for (int x = 0; x < kOutputs; ++x) {
      Floats column[kSide];
      Floats results[kOutputs];
      BOXWRIGHT_UNROLL for (int y = 0; y < kSide; ++y) column[y] = rows[y][x];
      Form::output(column, results);
      Floats sum = results[0];
      BOXWRIGHT_UNROLL for (int y = 1; y < kOutputs; ++y) sum = hn::Add(sum, results[y]);
      total = hn::Add(total, sum);

      const Floats bias = load(targets.bias + channel);
      const Floats low = splat(targets.low);
      const Floats high = splat(targets.high);
      BOXWRIGHT_UNROLL for (int y = 0; y < kOutputs; ++y) {
        Floats value = hn::Add(results[y], bias);
        if (targets.has_residual) value = hn::Add(value, load(targets.residual[y * kOutputs + x] + channel));
        float* out = targets.out[y * kOutputs + x] + channel;
        prefetch_to_write(out + kPrefetchFloats);
        value = clamp(value, low, high);
        if (targets.has_gate) {
          const float* gate = targets.gate[y * kOutputs + x] + channel;
          __builtin_prefetch(gate + kPrefetchFloats);
          value = gated(value, load(gate));
        }
        store(value, out);
      }
    }
  }
  return hn::AllTrue(FloatTag(), hn::IsFinite(total));
}

template <class Form>
void transform_gradient(const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  constexpr int kSide = Form::kPoints;
  constexpr int kOutputs = Form::kOutputs;
  for_vectors(channels, [&](int64_t channel, auto lanes) HWY_ATTR {
    Floats columns[kOutputs][kSide];
    BOXWRIGHT_NO_UNROLL for (int x = 0; x < kOutputs; ++x) {
      Floats column[kOutputs];
      BOXWRIGHT_UNROLL for (int y = 0; y < kOutputs; ++y) {
        const float* pixel = pixels[y * kOutputs + x] + channel;
        __builtin_prefetch(pixel + kPrefetchFloats);
        column[y] = load(pixel, lanes);
      }
      Form::output_transposed(column, columns[x]);
    }
    float* point = points + channel;
    BOXWRIGHT_NO_UNROLL for (int y = 0; y < kSide; ++y) {
      Floats row[kOutputs];
      Floats results[kSide];
      BOXWRIGHT_UNROLL for (int x = 0; x < kOutputs; ++x) row[x] = columns[x][y];
      Form::output_transposed(row, results);
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x, point += point_stride) {
        __builtin_prefetch(point + kPrefetchFloats);
        store(results[x], point);
      }
    }
  });
}

template <class Form>
HWY_INLINE void weights_transposed(const Floats* points, Floats* taps) {
  BOXWRIGHT_UNROLL for (int tap = 0; tap < Form::kTaps; ++tap) {
    taps[tap] = hn::Zero(FloatTag());
    BOXWRIGHT_UNROLL for (int point = 0; point < Form::kPoints; ++point) {
      taps[tap] = scaled_add(Form::kWeights[point][tap], points[point], taps[tap]);
    }
  }
}

template <class Form>
void transform_sums(const float* points, int64_t point_stride, int64_t count, float* taps, int64_t tap_stride) {
  constexpr int kSide = Form::kPoints;
  constexpr int kTaps = Form::kTaps;
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    Floats rows[kSide][kTaps];
    const float* point = points + i;
    BOXWRIGHT_NO_UNROLL for (int y = 0; y < kSide; ++y) {
      Floats row[kSide];
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x, point += point_stride) {
        __builtin_prefetch(point + kPrefetchFloats);
        row[x] = load(point);
      }
      weights_transposed<Form>(row, rows[y]);
    }
    BOXWRIGHT_NO_UNROLL for (int x = 0; x < kTaps; ++x) {
      Floats column[kSide];
      Floats results[kTaps];
      BOXWRIGHT_UNROLL for (int y = 0; y < kSide; ++y) column[y] = rows[y][x];
      weights_transposed<Form>(column, results);
      BOXWRIGHT_UNROLL for (int y = 0; y < kTaps; ++y) store(results[y], taps + (y * kTaps + x) * tap_stride + i);
    }
  }
}

template <class Form>
constexpr WinogradForm describe(std::string_view name, double error, double contrast, int64_t stride = 1,
                                bool folded = false) {
  static_assert(Form::kPoints * Form::kPoints <= kMaxTilePoints && Form::kOutputs * Form::kOutputs <= kMaxTileOutputs);
  return {.name = name,
          .error = error,
          .contrast = contrast,
          .stride = stride,
          .folded = folded,
          .taps = Form::kTaps,
          .outputs = Form::kOutputs,
          .side = Form::kPoints,
          .weight_side = Form::kDistinctPoints,
          .transform_input = &transform_input<Form>,
          .transform_weights = &transform_weights<Form>,
          .transform_output = &transform_output<Form>,
          .transform_gradient = &transform_gradient<Form>,
          .transform_sums = &transform_sums<Form>};
}

// The coarser a form is, the less contrast it can afford. An image has few channels, so its pixels differ more.
constexpr std::array kForms{
    describe<SymmetricForm<kTwoOutputs>>("winograd_2x2", 0.4, 16),
    describe<SymmetricForm<kFourOutputs>>("winograd_4x4", 1, 8),
    describe<SymmetricForm<kFiveOutputs>>("winograd_5x5", 2, 6),
    describe<SymmetricForm<kSixOutputs>>("winograd_6x6", 4.3, 4),
    describe<StridedForm>("winograd_strided_4x4", 0.9, 8, 2),
    describe<SymmetricForm<kFourOutputsOfFourTaps>>("winograd_folded_4x4", 1, 16, 2, true),
};

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::dense

namespace boxwright::cpu::HWY_NAMESPACE {

constexpr std::span<const WinogradForm> kWinogradForms = dense::kForms;

void measure_energies(std::span<const float* const> pixels, const float* scales, int64_t channels, double* energies) {
  using DoubleTag = hn::ScalableTag<double>;
  constexpr int64_t kLanes = hn::MaxLanes(DoubleTag());
  const auto widened = [](const float* from) HWY_ATTR {
    return hn::PromoteTo(DoubleTag(), hn::LoadU(hn::Rebind<float, DoubleTag>(), from));
  };
  const int64_t whole = channels - channels % (2 * kLanes);
  for (const float* pixel : pixels) {
    double energy = 0;
    if (whole > 0) {
      auto even = hn::Zero(DoubleTag());
      auto odd = even;
      for (int64_t i = 0; i < whole; i += 2 * kLanes) {
        const auto first = hn::Mul(widened(pixel + i), widened(scales + i));
        const auto second = hn::Mul(widened(pixel + i + kLanes), widened(scales + i + kLanes));
        even = hn::MulAdd(first, first, even);
        odd = hn::MulAdd(second, second, odd);
      }
      energy = hn::GetLane(hn::SumOfLanes(DoubleTag(), hn::Add(even, odd)));
    }
    BOXWRIGHT_NO_UNROLL for (int64_t i = whole; i < channels; ++i) {
      const double value = double{pixel[i]} * scales[i];
      energy += value * value;
    }
    *energies++ = energy;
  }
}

}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

std::span<const WinogradForm> winograd_forms() { return *BOXWRIGHT_DISPATCH(kWinogradForms); }

void measure_energies(std::span<const float* const> pixels, const float* scales, int64_t channels, double* energies) {
  BOXWRIGHT_DISPATCH(measure_energies)(pixels, scales, channels, energies);
}

}  // namespace boxwright::cpu
#endif
