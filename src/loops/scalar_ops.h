// PyTorch's arithmetic on single elements, where C++'s own differs or is undefined. The loop VM and generated code
// share it. An integer divisor must not be zero.
#pragma once

#include "ir/freestanding.h"

namespace boxwright::scalar {

using Bool = uint8_t;

/// Integers wrap, and booleans saturate.
template <class T>
T plus(T a, T b) {
  if constexpr (kIsReal<T>)
    return a + b;
  else if constexpr (kSame<T, Bool>)
    return a | b;
  else
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

template <class T>
T times(T a, T b) {
  if constexpr (kIsReal<T>)
    return a * b;
  else if constexpr (kSame<T, Bool>)
    return a & b;
  else
    return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

template <class T>
T minus(T a, T b) {
  if constexpr (kIsReal<T>)
    return a - b;
  else
    return static_cast<T>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
}

/// NaN wins. Both choices are made for every element, so that loops over this vectorise.
template <class T>
T smaller(T a, T b) {
  const T least = a < b ? a : b;
  if constexpr (kIsReal<T>) return ::isnan(a) ? a : least;
  return least;
}

template <class T>
T larger(T a, T b) {
  const T greatest = a > b ? a : b;
  if constexpr (kIsReal<T>) return ::isnan(a) ? a : greatest;
  return greatest;
}

template <class T>
T truncated_quotient(T a, T b) {
  if constexpr (kIsReal<T>) {
    return ::trunc(a / b);
  } else {
    return b == -1 ? minus<T>(0, a) : a / b;
  }
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (kIsReal<T>) {
    return ::fmod(a, b);
  } else {
    return b == -1 ? 0 : a % b;
  }
}

/// Whether a truncated division rounded up, given what it left.
template <class T>
bool rounded_up(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  return rounded_up(remainder, b) ? remainder + b : remainder;
}

template <class T>
T floored_quotient(T a, T b) {
  if constexpr (kIsReal<T>) {
    if (b == 0) return a / b;
    // Python's rule: floor(a / b) could round the quotient up to a whole number first, as in 1 // 0.1.
    const T remainder = ::fmod(a, b);
    const T quotient = (a - remainder) / b - (rounded_up(remainder, b) ? 1 : 0);
    if (quotient == 0) return ::copysign(T{0}, a / b);
    const T whole = ::floor(quotient);
    return quotient - whole > T{0.5} ? whole + 1 : whole;
  } else {
    const T quotient = truncated_quotient(a, b);
    return rounded_up(minus(a, times(quotient, b)), b) ? quotient - 1 : quotient;
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (kIsReal<T>) {
    return ::pow(base, exponent);
  } else {
    if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent % 2 != 0 ? base : 1;
    T result = 1;
    for (; exponent != 0; exponent /= 2, base = times(base, base)) {
      if (exponent % 2 != 0) result = times(result, base);
    }
    return result;
  }
}

/// NaN and values out of range give the least integer, as x86 does.
template <class Integer, class Float>
Integer truncate_to(Float value) {
  constexpr Float kLeast = sizeof(Integer) == 4 ? -0x1p31 : -0x1p63;
  return static_cast<Integer>(::fabs(value) < -kLeast ? value : kLeast);
}

}  // namespace boxwright::scalar
