// Loops over float arrays of any length and alignment. Include after <hwy/highway.h>, once for each target.
#if defined(BOXWRIGHT_CPU_SIMD_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXWRIGHT_CPU_SIMD_VECTORS_INL_H
#undef BOXWRIGHT_CPU_SIMD_VECTORS_INL_H
#else
#define BOXWRIGHT_CPU_SIMD_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr int64_t kFloatLanes = hn::MaxLanes(FloatTag());

/// Whether the target is plain C++, with no fused multiply-add or rounding instructions to count on.
constexpr bool kPortableTarget = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;

/// Rounds as hn::MulAdd does.
HWY_INLINE float multiply_add(float a, float b, float c) { return kPortableTarget ? a * b + c : std::fma(a, b, c); }

struct AllLanes {};
struct FirstLanes {
  int64_t count;
};

HWY_INLINE Floats splat(float value) { return hn::Set(FloatTag(), value); }

HWY_INLINE Floats load(const float* from, AllLanes = {}, float = 0) { return hn::LoadU(FloatTag(), from); }
HWY_INLINE void store(Floats values, float* to, AllLanes = {}) { hn::StoreU(values, FloatTag(), to); }

#if HWY_MEM_OPS_MIGHT_FAULT
// Here Highway's masked moves may touch the whole vector's memory, so these go through the stack.
HWY_INLINE Floats load(const float* from, FirstLanes lanes, float others = 0) {
  float copy[kFloatLanes];
  for (int64_t i = 0; i < kFloatLanes; ++i) copy[i] = i < lanes.count ? from[i] : others;
  return load(copy);
}

HWY_INLINE void store(Floats values, float* to, FirstLanes lanes) {
  float copy[kFloatLanes];
  store(values, copy);
  for (int64_t i = 0; i < kFloatLanes; ++i) {
    if (i < lanes.count) to[i] = copy[i];
  }
}
#else
HWY_INLINE Floats load(const float* from, FirstLanes lanes, float others = 0) {
  const auto mask = hn::FirstN(FloatTag(), std::clamp<int64_t>(lanes.count, 0, kFloatLanes));
  return hn::IfThenElse(mask, hn::MaskedLoad(mask, FloatTag(), from), splat(others));
}

HWY_INLINE void store(Floats values, float* to, FirstLanes lanes) {
  hn::BlendedStore(values, hn::FirstN(FloatTag(), std::clamp<int64_t>(lanes.count, 0, kFloatLanes)), FloatTag(), to);
}
#endif

/// Calls body(i, lanes) for each vector of [0, count). Pass `lanes` on to `load` and `store`.
template <class Body>
HWY_INLINE void for_vectors(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes) body(i, AllLanes{});
  if (i < count) body(i, FirstLanes{count - i});
}

/// Adds up the lanes of term(i, lanes) over [0, count). Short runs are added as floats, and those as doubles.
template <class Term>
HWY_INLINE double sum_vectors(int64_t count, Term term) {
  constexpr int64_t kRun = 32 * kFloatLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    Floats sum = splat(0);
    for_vectors(HWY_MIN(kRun, count - first),
                [&](int64_t i, auto lanes) HWY_ATTR { sum = hn::Add(sum, term(first + i, lanes)); });
    total += hn::GetLane(hn::SumOfLanes(FloatTag(), sum));
  }
  return total;
}

}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
