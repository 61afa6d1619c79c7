// All that a header may take for granted if its text also goes into generated code. NVRTC has no standard library, and
// the system's compiler may know only C++17.
#pragma once

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
#else
// These put their names in the global namespace, where CUDA has them.
#include <math.h>
#include <stdint.h>
#endif

namespace boxwright {

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
constexpr bool kIsReal = kSame<T, float> || kSame<T, double>;

template <class To, class From>
constexpr To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

}  // namespace boxwright
