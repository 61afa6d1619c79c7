// Size arithmetic that reports overflow instead of wrapping into a small allocation.
#pragma once

#include <cstdint>

#include "ir/error.h"

namespace boxwright {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) bad_input("size arithmetic: ", a, " + ", b, " overflows 64 bits");
  return result;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) bad_input("size arithmetic: ", a, " * ", b, " overflows 64 bits");
  return result;
}

inline int64_t checked_floor_div(int64_t a, int64_t b) {
  if (b == 0) bad_input("size arithmetic: division by zero");
  if (b == -1) return checked_mul(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

}  // namespace boxwright
