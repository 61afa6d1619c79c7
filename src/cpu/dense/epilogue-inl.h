// The epilogue on vectors, and what else the dense kernels share. Highway includes this once for each target.
#if defined(BOXWRIGHT_DENSE_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXWRIGHT_DENSE_EPILOGUE_INL_H
#undef BOXWRIGHT_DENSE_EPILOGUE_INL_H
#else
#define BOXWRIGHT_DENSE_EPILOGUE_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/dense/epilogue.h"
#include "cpu/simd/vector_math-inl.h"
#include "cpu/simd/vectors-inl.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#ifndef BOXWRIGHT_UNROLL
#define BOXWRIGHT_UNROLL _Pragma("GCC unroll 32")
#define BOXWRIGHT_NO_UNROLL _Pragma("GCC unroll 1")
#endif

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {

// The sums, one row of weights and a broadcast fill the registers: 6 x 4 + 5 of 32, or 6 x 2 + 3 of 16.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

/// a * b + sum. Given the intrinsic, GCC picks forms that overwrite a factor, and then shuffles and spills the sums.
HWY_INLINE Floats add_product(Floats a, Floats b, Floats sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  auto raw = sum.raw;
  asm("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return Floats{raw};
#else
  return hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Touches only the first `count` floats, which may be fewer than a vector holds.
HWY_INLINE Floats load_first(const float* from, int64_t count) {
  if (count >= kFloatLanes) return load(from);
#if HWY_TARGET == HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(FloatTag(), count), FloatTag(), from);
#else
  return load(from, FirstLanes{count});
#endif
}

HWY_INLINE void store_first(Floats value, float* to, int64_t count) {
  if (count >= kFloatLanes) return store(value, to);
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(FloatTag(), count), FloatTag(), to);
#else
  store(value, to, FirstLanes{count});
#endif
}

/// Keeps a NaN in `value`.
HWY_INLINE Floats clamp(Floats value, Floats low, Floats high) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  return hn::Min(high, hn::Max(low, value));  // x86 returns the second operand if either is NaN.
#else
  return at_most(at_least(value, low), high);
#endif
}

HWY_INLINE Floats gated(Floats value, Floats gate) { return hn::IfThenZeroElse(hn::Le(gate, splat(0)), value); }

HWY_INLINE Floats hard_swish(Floats value) {
  return hn::Mul(value, hn::Mul(clamp(hn::Add(value, splat(3)), splat(0), splat(6)), splat(1.0F / 6)));
}

HWY_INLINE Floats silu(Floats value) { return hn::Div(value, hn::Add(splat(1), vector_exp(hn::Neg(value)))); }

}  // namespace boxwright::cpu::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();

#endif
