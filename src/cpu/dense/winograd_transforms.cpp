#include "cpu/dense/winograd_transforms.h"

#include <algorithm>
#include <array>

#include "cpu/simd/dispatch.h"
#include "runtime/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dense/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/dense/winograd_forms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {
namespace {

// A tile has more streams than the hardware prefetcher follows.
constexpr int64_t kPrefetchFloats = 2 * kCacheLine / sizeof(float);

// In the loops over channels, a last partial vector steps back and repeats some channels.

template <class Form>
void transform_input(const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  constexpr int kSide = Form::kPoints;
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = std::min(next, channels - kLanes);
    Vec columns[kSide][kSide];
    _Pragma("GCC unroll 1") for (int x = 0; x < kSide; ++x) {
      Vec column[kSide];
      BOXWRIGHT_UNROLL for (int y = 0; y < kSide; ++y) {
        const float* pixel = pixels[y * kSide + x] + channel;
        __builtin_prefetch(pixel + kPrefetchFloats);
        column[y] = load(pixel);
      }
      Form::input(column, columns[x]);
    }
    float* point = points + channel;
    _Pragma("GCC unroll 1") for (int y = 0; y < kSide; ++y) {
      Vec row[kSide];
      Vec results[kSide];
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x) row[x] = columns[x][y];
      Form::input(row, results);
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x, point += point_stride) {
        __builtin_prefetch(point + kPrefetchFloats);
        store(results[x], point);
      }
    }
  }
}

template <class Form>
void transform_weights(const float* taps, int64_t count, int64_t row, float* points, int64_t point_stride) {
  const Vec top = splat(Form::kWeights[row][0]);
  const Vec middle = splat(Form::kWeights[row][1]);
  const Vec bottom = splat(Form::kWeights[row][2]);
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec mixed[3];
    BOXWRIGHT_UNROLL for (int x = 0; x < 3; ++x) {
      const float* tap = taps + x * count + i;
      mixed[x] =
          hn::MulAdd(middle, load(tap + 3 * count), hn::MulAdd(bottom, load(tap + 6 * count), hn::Mul(top, load(tap))));
    }
    BOXWRIGHT_UNROLL for (int x = 0; x < Form::kPoints; ++x) {
      const TapFactors& factors = Form::kWeights[x];
      // The middle tap comes last, so that opposite points share the rest.
      const Vec outer = scaled_add(factors[2], mixed[2], scaled_add(factors[0], mixed[0], hn::Zero(Tag())));
      store(scaled_add(factors[1], mixed[1], outer), points + x * point_stride + i);
    }
  }
}

template <class Form>
bool transform_output(const float* points, int64_t point_stride, int64_t channels, const TileTargets& targets) {
  constexpr int kSide = Form::kPoints;
  constexpr int kOutputs = Form::kOutputs;
  Vec total = hn::Zero(Tag());  // Any NaN or infinity stays in it.
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = std::min(next, channels - kLanes);
    Vec rows[kSide][kOutputs];
    const float* point = points + channel;
    _Pragma("GCC unroll 1") for (int y = 0; y < kSide; ++y) {
      Vec row[kSide];
      BOXWRIGHT_UNROLL for (int x = 0; x < kSide; ++x, point += point_stride) {
        __builtin_prefetch(point + kPrefetchFloats);
        row[x] = load(point);
      }
      Vec results[kOutputs];
      Form::output(row, results);
      BOXWRIGHT_UNROLL for (int x = 0; x < kOutputs; ++x) rows[y][x] = results[x];
    }
    _Pragma("GCC unroll 1") for (int x = 0; x < kOutputs; ++x) {
      Vec column[kSide];
      Vec results[kOutputs];
      BOXWRIGHT_UNROLL for (int y = 0; y < kSide; ++y) column[y] = rows[y][x];
      Form::output(column, results);
      Vec sum = results[0];
      BOXWRIGHT_UNROLL for (int y = 1; y < kOutputs; ++y) sum = hn::Add(sum, results[y]);
      total = hn::Add(total, sum);

      const Vec bias = load(targets.bias + channel);
      const Vec low = splat(targets.low);
      const Vec high = splat(targets.high);
      BOXWRIGHT_UNROLL for (int y = 0; y < kOutputs; ++y) {
        Vec value = hn::Add(results[y], bias);
        if (targets.has_residual) value = hn::Add(value, load(targets.residual[y * kOutputs + x] + channel));
        float* out = targets.out[y * kOutputs + x] + channel;
        __builtin_prefetch(out + kPrefetchFloats);
        store(clamp(value, low, high), out);
      }
    }
  }
  return hn::AllTrue(Tag(), hn::IsFinite(total));
}

template <class Form>
constexpr WinogradForm describe(std::string_view name) {
  static_assert(Form::kPoints * Form::kPoints <= kMaxTilePoints && Form::kOutputs * Form::kOutputs <= kMaxTileOutputs);
  return {name,
          Form::kStride,
          Form::kOutputs,
          Form::kPoints,
          &transform_input<Form>,
          &transform_weights<Form>,
          &transform_output<Form>};
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::dense

namespace boxwright::cpu::HWY_NAMESPACE {
constexpr std::array kWinogradForms{dense::describe<dense::SymmetricForm<dense::kFourOutputs>>("winograd_4x4"),
                                    dense::describe<dense::SymmetricForm<dense::kSixOutputs>>("winograd_6x6"),
                                    dense::describe<dense::StridedForm>("winograd_strided_4x4")};
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

std::span<const WinogradForm> winograd_forms() { return *BOXWRIGHT_DISPATCH(kWinogradForms); }

}  // namespace boxwright::cpu
#endif
