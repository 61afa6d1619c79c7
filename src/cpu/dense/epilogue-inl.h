// The epilogue on vectors. Highway includes this once for each target.
#if defined(BOXWRIGHT_DENSE_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXWRIGHT_DENSE_EPILOGUE_INL_H
#undef BOXWRIGHT_DENSE_EPILOGUE_INL_H
#else
#define BOXWRIGHT_DENSE_EPILOGUE_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>

#include "cpu/dense/epilogue.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#ifndef BOXWRIGHT_UNROLL
#define BOXWRIGHT_UNROLL _Pragma("GCC unroll 32")
#endif

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

HWY_INLINE Vec splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Tag(), to); }

/// Touches only the first `count` floats, which may be fewer than a vector holds.
HWY_INLINE Vec load_first(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes] = {};
  std::copy_n(from, count, lanes);
  return load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
#endif
}

HWY_INLINE void store_first(Vec value, float* to, int64_t count) {
  if (count >= kLanes) return store(value, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes];
  store(value, lanes);
  std::copy_n(lanes, count, to);
#else
  hn::BlendedStore(value, hn::FirstN(Tag(), count), Tag(), to);
#endif
}

/// Keeps a NaN in `value`.
HWY_INLINE Vec clamp(Vec value, Vec low, Vec high) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  return hn::Min(high, hn::Max(low, value));  // x86 returns the second operand if either is NaN.
#else
  value = hn::IfThenElse(hn::Lt(value, low), low, value);
  return hn::IfThenElse(hn::Gt(value, high), high, value);
#endif
}

HWY_INLINE Vec hard_swish(Vec value) {
  return hn::Mul(value, hn::Mul(clamp(hn::Add(value, splat(3)), splat(0), splat(6)), splat(1.0F / 6)));
}

HWY_INLINE Vec silu(Vec value) {
  constexpr float kExpLimit = 100;  // Inside the domain of Exp, and past the point where it overflows.
  const Vec exponent = clamp(hn::Neg(value), splat(-kExpLimit), splat(kExpLimit));
  return hn::Div(value, hn::Add(splat(1), hn::Exp(Tag(), exponent)));
}

}  // namespace boxwright::cpu::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();

#endif
