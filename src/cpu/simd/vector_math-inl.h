// Float32 functions to about 2 ulp, right for NaN, infinities, overflow and subnormals, which Highway's own are not.
// Include after <hwy/highway.h>, once for each target.
#if defined(BOXWRIGHT_CPU_SIMD_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXWRIGHT_CPU_SIMD_VECTOR_MATH_INL_H
#undef BOXWRIGHT_CPU_SIMD_VECTOR_MATH_INL_H
#else
#define BOXWRIGHT_CPU_SIMD_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {

using ExponentTag = hn::RebindToSigned<FloatTag>;

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr float kLn2High = 0.693359375f;
constexpr float kLn2Low = -2.12194440e-4f;

/// The coefficients start at the highest power.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float leading, Rest... rest) {
  Floats sum = splat(leading);
  for (const float coefficient : {rest...}) sum = hn::MulAdd(sum, x, splat(coefficient));
  return sum;
}

/// Unlike hn::Min, keeps a NaN in `x` on every target.
HWY_INLINE Floats at_most(Floats x, Floats limit) { return hn::IfThenElse(hn::Gt(x, limit), limit, x); }
HWY_INLINE Floats at_least(Floats x, Floats limit) { return hn::IfThenElse(hn::Lt(x, limit), limit, x); }

/// e^x = 2^n e^r with |r| <= ln(2) / 2, and a minimax fit of (e^r - 1 - r) / r².
///
/// 2^n may be out of range when the result is not. So it is applied as two factors: 2^(n - 64) and 2^64, or for a
/// negative x, 2^(n + 64) and 2^-64.
HWY_INLINE Floats vector_exp(Floats x) {
  const auto bits_of = [](Floats value) HWY_ATTR { return hn::BitCast(ExponentTag(), value); };
  const auto vanishes = hn::Lt(x, splat(-104));  // Computing these would be right too, but underflow is slow.
  const auto sign = hn::And(hn::ShiftRight<31>(bits_of(x)), hn::Set(ExponentTag(), 128 << 23));
  const Floats outer = hn::IfThenZeroElse(vanishes, hn::BitCast(FloatTag(), hn::Sub(bits_of(splat(0x1p64f)), sign)));
  x = at_most(hn::IfThenZeroElse(vanishes, x), splat(89));

  // Adding this rounds to an integer, and leaves the biased exponent of 2^(n - 64) in the low bits.
  const Floats shift = splat(0x1.8p23f + 63);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504f), shift);
  const Floats n = hn::Sub(shifted, shift);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Floats fit = polynomial(r, 0.00138145674f, 0.008368738f, 0.041668389f, 0.166665211f, 0.49999994f);
  const Floats mantissa = hn::Add(hn::MulAdd(hn::Mul(r, r), fit, r), splat(1));
  const Floats inner = hn::BitCast(FloatTag(), hn::Add(hn::ShiftLeft<23>(bits_of(shifted)), sign));
  return hn::Mul(hn::Mul(mantissa, inner), outer);
}

/// x = 2^n (1 + f) with 1 + f in [√½, √2), and ln(1 + f) = 2 atanh(s) with s = f / (2 + f).
HWY_INLINE Floats vector_log(Floats x) {
  using Limits = std::numeric_limits<float>;
  const auto tiny = hn::Lt(x, splat(Limits::min()));
  const auto bits = hn::BitCast(ExponentTag(), hn::IfThenElse(tiny, hn::Mul(x, splat(0x1p23f)), x));
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(ExponentTag(), splat(0.70710678f))));
  const Floats f = hn::Sub(hn::BitCast(FloatTag(), hn::Sub(bits, hn::ShiftLeft<23>(exponent))), splat(1));
  const Floats n = hn::Sub(hn::ConvertTo(FloatTag(), exponent), hn::IfThenElseZero(tiny, splat(23)));

  const Floats s = hn::Div(f, hn::Add(f, splat(2)));
  const Floats z = hn::Mul(s, s);
  const Floats half_square = hn::Mul(splat(0.5f), hn::Mul(f, f));
  const Floats series = hn::MulAdd(z, polynomial(z, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3), half_square);
  const Floats small = hn::Sub(hn::MulAdd(s, series, hn::Mul(n, splat(kLn2Low))), half_square);
  Floats result = hn::MulAdd(n, splat(kLn2High), hn::Add(small, f));

  result = hn::IfThenElse(hn::Lt(x, splat(Limits::infinity())), result, x);
  result = hn::IfThenElse(hn::Lt(x, splat(0)), splat(Limits::quiet_NaN()), result);
  return hn::IfThenElse(hn::Eq(x, splat(0)), splat(-Limits::infinity()), result);
}

/// ln(1 + x) = ln(u) + e / u to first order, where u is 1 + x rounded and e is what that lost.
HWY_INLINE Floats vector_log1p(Floats x) {
  const Floats u = hn::Add(x, splat(1));
  const auto is_ordinary = hn::And(hn::Gt(u, splat(0)), hn::Lt(u, splat(0x1p24f)));
  const Floats lost = hn::Sub(x, hn::Sub(u, splat(1)));
  const Floats result = hn::Add(vector_log(u), hn::IfThenElseZero(is_ordinary, hn::Div(lost, u)));
  return hn::IfThenElse(hn::Eq(x, splat(0)), x, result);  // With its sign.
}

/// PyTorch's formula, so that scores tie and reach zero where eager's do.
HWY_INLINE Floats vector_sigmoid(Floats x) { return hn::Div(splat(1), hn::Add(splat(1), vector_exp(hn::Neg(x)))); }

/// Near zero, a minimax fit of (tanh(x) / x - 1) / x² in x².
HWY_INLINE Floats vector_tanh(Floats x) {
  const Floats size = at_most(hn::Abs(x), splat(10));
  const Floats z = hn::Mul(size, size);
  const Floats fit = polynomial(z, -0.00571703678f, 0.0206505787f, -0.0537434965f, 0.133314908f, -0.333332837f);
  const Floats near = hn::MulAdd(hn::Mul(fit, z), size, size);
  const Floats far = hn::Sub(splat(1), hn::Div(splat(2), hn::Add(vector_exp(hn::Add(size, size)), splat(1))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.625f)), near, far), x);
}

/// Minimax fits of erf(x) / x - 1 in x² below 1, and of the fourth root of erfc(x) in x - 1 above.
HWY_INLINE Floats vector_erf(Floats x) {
  const Floats size = at_most(hn::Abs(x), splat(4));
  const Floats fit = polynomial(hn::Mul(size, size), 7.8891193e-05f, -0.000802084105f, 0.00518953521f, -0.0268544443f,
                                0.112836003f, -0.37612626f, 0.128379166f);
  const Floats root =
      polynomial(hn::Sub(size, splat(1)), -2.27835517e-05f, 3.22600476e-06f, 0.00138904352f, -0.00559261395f,
                 -0.00363964774f, 0.0507679768f, 0.0043338947f, -0.415486306f, 0.629769504f);
  const Floats square = hn::Mul(root, root);
  const Floats near = hn::MulAdd(fit, size, size);
  const Floats far = hn::NegMulAdd(square, square, splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(1)), near, far), x);
}

}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
