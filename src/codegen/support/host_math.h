// The C++ dialect's functions. Those of float32 are cpu/simd/vector_math-inl.h for one element, step for step, so that
// loops over them vectorise and give the loop VM's bits. The formulas are explained there.
#pragma once

#include "ir/freestanding.h"

#define BOXWRIGHT_INLINE inline __attribute__((always_inline))

namespace boxwright::generated::math {

inline double exp(double x) { return ::exp(x); }
inline double log(double x) { return ::log(x); }
inline double log1p(double x) { return ::log1p(x); }
inline double tanh(double x) { return ::tanh(x); }
inline double erf(double x) { return ::erf(x); }

constexpr float kLn2High = 0.693359375f;
constexpr float kLn2Low = -2.12194440e-4f;

BOXWRIGHT_INLINE float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

template <class... Rest>
BOXWRIGHT_INLINE float polynomial(float x, float sum, Rest... rest) {
  ((sum = multiply_add(sum, x, rest)), ...);
  return sum;
}

/// A choice by bits. Given a branch, a compiler may copy all that follows into each arm, and then not vectorise.
BOXWRIGHT_INLINE float choose(bool condition, float then, float otherwise) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return bits_as<float>((bits_as<uint32_t>(then) & mask) | (bits_as<uint32_t>(otherwise) & ~mask));
}

BOXWRIGHT_INLINE float at_most(float x, float limit) { return choose(x > limit, limit, x); }

BOXWRIGHT_INLINE float exp(float x) {
  constexpr float kShift = 0x1.8p23f + 63;
  const bool vanishes = x < -104;
  const uint32_t sign = (bits_as<uint32_t>(x) >> 31) << 30;
  const float outer = choose(vanishes, 0, bits_as<float>(bits_as<uint32_t>(0x1p64f) - sign));
  x = at_most(choose(vanishes, 0, x), 89);
  const float shifted = multiply_add(x, 1.44269504f, kShift);
  const float n = shifted - kShift;
  const float r = multiply_add(-n, kLn2Low, multiply_add(-n, kLn2High, x));
  const float fit = polynomial(r, 0.00138145674f, 0.008368738f, 0.041668389f, 0.166665211f, 0.49999994f);
  const auto inner = bits_as<float>((bits_as<uint32_t>(shifted) << 23) + sign);
  return (multiply_add(r * r, fit, r) + 1) * inner * outer;
}

BOXWRIGHT_INLINE float log(float x) {
  const bool tiny = x < 0x1p-126f;
  const auto bits = bits_as<uint32_t>(choose(tiny, x * 0x1p23f, x));
  const int32_t exponent = static_cast<int32_t>(bits - bits_as<uint32_t>(0.70710678f)) >> 23;
  const float f = bits_as<float>(bits - (static_cast<uint32_t>(exponent) << 23)) - 1;
  const float n = static_cast<float>(exponent) - choose(tiny, 23, 0);
  const float s = f / (f + 2);
  const float z = s * s;
  const float half_square = 0.5f * (f * f);
  const float series = multiply_add(z, polynomial(z, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3), half_square);
  const float result = multiply_add(n, kLn2High, multiply_add(s, series, n * kLn2Low) - half_square + f);
  return choose(x == 0, -INFINITY, choose(x < 0, NAN, choose(x < INFINITY, result, x)));
}

BOXWRIGHT_INLINE float log1p(float x) {
  const float u = x + 1;
  const float lost = choose(u > 0, choose(u < 0x1p24f, (x - (u - 1)) / u, 0), 0);
  return choose(x == 0, x, log(u) + lost);
}

BOXWRIGHT_INLINE float tanh(float x) {
  const float size = at_most(::fabs(x), 10);
  const float z = size * size;
  const float fit = polynomial(z, -0.00571703678f, 0.0206505787f, -0.0537434965f, 0.133314908f, -0.333332837f);
  return ::copysign(choose(size < 0.625f, multiply_add(fit * z, size, size), 1 - 2 / (exp(size + size) + 1)), x);
}

BOXWRIGHT_INLINE float erf(float x) {
  const float size = at_most(::fabs(x), 4);
  const float fit = polynomial(size * size, 7.8891193e-05f, -0.000802084105f, 0.00518953521f, -0.0268544443f,
                               0.112836003f, -0.37612626f, 0.128379166f);
  const float root = polynomial(size - 1, -2.27835517e-05f, 3.22600476e-06f, 0.00138904352f, -0.00559261395f,
                                -0.00363964774f, 0.0507679768f, 0.0043338947f, -0.415486306f, 0.629769504f);
  const float square = root * root;
  return ::copysign(choose(size < 1, multiply_add(fit, size, size), multiply_add(-square, square, 1)), x);
}

}  // namespace boxwright::generated::math
