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
#define BOXWRIGHT_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))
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

/// A line that another core holds is taken from it at once. Fetched for reading, it would take a second trip.
HWY_INLINE void prefetch_to_write(const float* address) {
#if HWY_ARCH_X86
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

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

template <class Integer>
HWY_INLINE Floats least_as(Floats a, Floats b) {
  const hn::Rebind<Integer, FloatTag> tag;
  return hn::BitCast(FloatTag(), hn::Min(hn::BitCast(tag, a), hn::BitCast(tag, b)));
}

/// x / (1 + 2^t) for t = -x log2(e), with 2^t = 2^n 2^r, |r| <= 1/2, and a minimax fit of 2^r. A sum that 1 is added to
/// needs none of the care that `vector_exp` takes over tiny results, and 2^128 comes out as infinity, as it should.
///
/// One vector's steps each wait for the last, so several vectors take each step together.
template <int kCount>
HWY_INLINE void silu(Floats (&values)[kCount]) {
  constexpr float kLog2E = 1.44269504F;
  // Adding this rounds to an integer, and leaves the biased exponent of 2^n in the low bits.
  constexpr float kShift = 0x1.8p23F + 127;
  Floats rest[kCount];
  Floats shifted[kCount];
  Floats power[kCount];
  BOXWRIGHT_UNROLL for (int i = 0; i < kCount; ++i) {
    // The bits of floats grow with their size. Comparing those leaves the multipliers free.
    const Floats at_most = least_as<int32_t>(values[i], splat(80));
    rest[i] = least_as<uint32_t>(at_most, splat(-88.7F));
    shifted[i] = hn::MulAdd(rest[i], splat(-kLog2E), splat(kShift));
  }
  BOXWRIGHT_UNROLL for (int i = 0; i < kCount; ++i) {
    rest[i] = hn::MulAdd(rest[i], splat(-kLog2E), hn::Sub(splat(kShift), shifted[i]));
    power[i] = splat(0.00132647273F);
  }
  BOXWRIGHT_UNROLL for (const float coefficient : {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F}) {
    BOXWRIGHT_UNROLL for (int i = 0; i < kCount; ++i) power[i] = hn::MulAdd(power[i], rest[i], splat(coefficient));
  }
  BOXWRIGHT_UNROLL for (int i = 0; i < kCount; ++i) {
    const Floats whole = hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(ExponentTag(), shifted[i])));
    values[i] = hn::Div(values[i], hn::MulAdd(power[i], whole, splat(1)));
  }
}

HWY_INLINE Floats gelu(Floats value) {
  return hn::Mul(hn::Mul(value, splat(0.5F)), hn::Add(vector_erf(hn::Mul(value, splat(0.707106781F))), splat(1)));
}

constexpr int kActivatedTogether = 4;

template <int kCount>
HWY_INLINE void activate(Floats (&values)[kCount], Activation activation) {
  if (activation == Activation::silu) return silu(values);
  BOXWRIGHT_UNROLL for (Floats& value : values) {
    if (activation == Activation::hard_swish) value = hard_swish(value);
    if (activation == Activation::gelu) value = gelu(value);
  }
}

template <int kCount>
HWY_INLINE void activate_in_place(float* at, Activation activation) {
  Floats values[kCount];
  BOXWRIGHT_UNROLL for (int i = 0; i < kCount; ++i) values[i] = load(at + i * kFloatLanes);
  activate(values, activation);
  BOXWRIGHT_UNROLL for (int i = 0; i < kCount; ++i) store(values[i], at + i * kFloatLanes);
}

/// In place, on whole vectors.
inline HWY_NOINLINE void activate(float* values, int64_t vectors, Activation activation) {
  if (activation == Activation::none) return;
  int64_t done = 0;
  for (; done + kActivatedTogether <= vectors; done += kActivatedTogether) {
    activate_in_place<kActivatedTogether>(values + done * kFloatLanes, activation);
  }
  for (; done < vectors; ++done) activate_in_place<1>(values + done * kFloatLanes, activation);
}

}  // namespace boxwright::cpu::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();

#endif
