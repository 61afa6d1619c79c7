#include "cpu/kernels/taps.h"

#include <limits>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/taps.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

struct WeightedMean {
  static constexpr float kStart = 0;
  float divisor;

  template <class Tag, class Vector>
  static HWY_INLINE Vector add(Tag tag, Vector total, Vector value, float weight) {
    return hn::MulAdd(value, hn::Set(tag, weight), total);
  }

  template <class Tag, class Vector>
  HWY_INLINE Vector finish(Tag tag, Vector total) const {
    return hn::Div(total, hn::Set(tag, divisor));
  }
};

struct Maximum {
  static constexpr float kStart = -std::numeric_limits<float>::infinity();

  template <class Tag, class Vector>
  static HWY_INLINE Vector add(Tag, Vector total, Vector value, float) {
    return hn::IfThenElse(hn::Or(hn::Gt(value, total), hn::IsNaN(value)), value, total);
  }

  template <class Tag, class Vector>
  HWY_INLINE Vector finish(Tag, Vector total) const {
    return total;
  }
};

/// Folds channels from `first` on, kVectors vectors at a time, and returns where it had to stop.
template <int kVectors, class Tag, class Fold>
HWY_INLINE int64_t fold_channels(Tag tag, Fold fold, std::span<const Tap> taps, float* output, int64_t first,
                                 int64_t channels) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  for (; first + kVectors * kLanes <= channels; first += kVectors * kLanes) {
    hn::Vec<Tag> totals[kVectors];
    for (int v = 0; v < kVectors; ++v) totals[v] = hn::Set(tag, Fold::kStart);
    for (const Tap& tap : taps) {
      for (int v = 0; v < kVectors; ++v) {
        totals[v] = Fold::add(tag, totals[v], hn::LoadU(tag, tap.pixel + first + v * kLanes), tap.weight);
      }
    }
    for (int v = 0; v < kVectors; ++v) hn::StoreU(fold.finish(tag, totals[v]), tag, output + first + v * kLanes);
  }
  return first;
}

template <class Fold>
HWY_INLINE void fold_taps(Fold fold, std::span<const Tap> taps, float* output, int64_t channels) {
  int64_t done = fold_channels<8>(FloatTag(), fold, taps, output, 0, channels);
  done = fold_channels<4>(FloatTag(), fold, taps, output, done, channels);
  done = fold_channels<1>(FloatTag(), fold, taps, output, done, channels);
  fold_channels<1>(hn::CappedTag<float, 1>(), fold, taps, output, done, channels);
}

void weighted_mean(std::span<const Tap> taps, float divisor, float* output, int64_t channels) {
  fold_taps(WeightedMean{divisor}, taps, output, channels);
}

void maximum(std::span<const Tap> taps, float* output, int64_t channels) {
  fold_taps(Maximum{}, taps, output, channels);
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

TapKernels tap_kernels() { return {BOXWRIGHT_DISPATCH(weighted_mean), BOXWRIGHT_DISPATCH(maximum)}; }

}  // namespace boxwright::cpu
#endif
