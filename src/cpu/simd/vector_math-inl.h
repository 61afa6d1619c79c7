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

/// For exponents of normal numbers.
HWY_INLINE Floats power_of_two(hn::Vec<ExponentTag> exponent) {
  return hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(ExponentTag(), 127))));
}

/// Unlike hn::Min, keeps a NaN in `x` on every target.
HWY_INLINE Floats at_most(Floats x, Floats limit) { return hn::IfThenElse(hn::Gt(x, limit), limit, x); }
HWY_INLINE Floats at_least(Floats x, Floats limit) { return hn::IfThenElse(hn::Lt(x, limit), limit, x); }

/// e^x = 2^n e^r with |r| <= ln(2) / 2, and a Taylor series for e^r.
HWY_INLINE Floats vector_exp(Floats x) {
  const auto vanishes = hn::Lt(x, splat(-104));  // Computing these would be right too, but underflow is slow.
  x = at_most(hn::IfThenZeroElse(vanishes, x), splat(89));

  const Floats shift = splat(0x1.8p23f);  // Adding this rounds to an integer, and leaves it in the low bits.
  const Floats shifted = hn::MulAdd(x, splat(1.44269504f), shift);
  const Floats n = hn::Sub(shifted, shift);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Floats series = polynomial(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2);
  const Floats mantissa = hn::Add(hn::MulAdd(hn::Mul(r, r), series, r), splat(1));

  // 2^n may be out of range when the result is not, so it is applied in halves.
  const auto exponent = hn::Sub(hn::BitCast(ExponentTag(), shifted), hn::BitCast(ExponentTag(), shift));
  const auto half = hn::ShiftRight<1>(exponent);
  const Floats result = hn::Mul(hn::Mul(mantissa, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
  return hn::IfThenZeroElse(vanishes, result);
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

/// Minimax fits of erf(x) / x - 1 in x² below 1, and of ln erfc(x) in x - 1 above.
HWY_INLINE Floats vector_erf(Floats x) {
  const Floats size = at_most(hn::Abs(x), splat(4));
  const Floats fit = polynomial(hn::Mul(size, size), 7.8891193e-05f, -0.000802084105f, 0.00518953521f, -0.0268544443f,
                                0.112836003f, -0.37612626f, 0.128379166f);
  const Floats log_tail = polynomial(hn::Sub(size, splat(1)), 0.0001855749f, -0.00182616641f, 0.00989089627f,
                                     -0.0415006913f, -0.84311831f, -2.6389668f, -1.84960556f);
  const Floats near = hn::MulAdd(fit, size, size);
  const Floats far = hn::Sub(splat(1), vector_exp(log_tail));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(1)), near, far), x);
}

}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
