// What printed statements call, in either dialect.
#pragma once

#include "ir/half_bits.h"
#include "loops/scalar_ops.h"

namespace boxwright::generated {

using namespace scalar;

template <class T>
T negated(T x) {
  if constexpr (kIsReal<T>) return -x;
  return minus<T>(0, x);
}

template <class T>
T magnitude(T x) {
  if constexpr (kIsReal<T>) {
    return ::fabs(x);
  } else {
    return x > 0 ? x : negated(x);
  }
}

template <class T>
T inverted(T x) {
  return static_cast<T>(kSame<T, Bool> ? x ^ 1 : ~x);
}

// A check notes its fault and gives a value that does no harm, so that the code goes on without a branch.

/// The axis must not be empty.
template <bool kFromEnd, class Faults>
int64_t checked_index(int64_t index, int64_t size, Faults& faults) {
  const int64_t from_start = kFromEnd && index < 0 ? index + size : index;
  const bool is_outside = static_cast<uint64_t>(from_start) >= static_cast<uint64_t>(size);
  faults.note_index(is_outside, index, size);
  return is_outside ? 0 : from_start;
}

template <class Faults>
int64_t checked_divisor(int64_t divisor, Faults& faults) {
  faults.note_division(divisor == 0);
  return divisor == 0 ? 1 : divisor;
}

}  // namespace boxwright::generated
