// Reductions. Each has a Total, which `of` makes from one element and its row, and which `merge` may join in any order.
#pragma once

#include "codegen/support/elements.h"

namespace boxwright::generated {

template <class T>
constexpr T greatest_value() {
  if constexpr (kIsReal<T>) {
    return bits_as<float>(half_bits::kInfinity);
  } else {
    return static_cast<T>(kSame<T, Bool> ? 1 : 0x7FFF'FFFF'FFFF'FFFF);
  }
}

template <class T>
constexpr T least_value() {
  return static_cast<T>(kSame<T, Bool> ? 0 : -greatest_value<T>() - (kIsReal<T> ? 0 : 1));
}

template <class T>
struct ValueFold {
  using Total = T;
  static T of(T value, int64_t /*row*/) { return value; }
  static T result(T total) { return total; }
};

template <class T>
struct Sum : ValueFold<T> {
  static T start() { return 0; }
  static T merge(T a, T b) { return plus(a, b); }
};

template <class T>
struct Product : ValueFold<T> {
  static T start() { return 1; }
  static T merge(T a, T b) { return times(a, b); }
};

template <class T>
struct Greatest : ValueFold<T> {
  static T start() { return least_value<T>(); }
  static T merge(T a, T b) { return larger(a, b); }
};

template <class T>
struct Least : ValueFold<T> {
  static T start() { return greatest_value<T>(); }
  static T merge(T a, T b) { return smaller(a, b); }
};

template <class T, bool kGreatest>
struct PositionFold {
  struct Total {
    T value;
    int64_t row;
  };

  static Total start() { return {kGreatest ? least_value<T>() : greatest_value<T>(), greatest_value<int64_t>()}; }
  static Total of(T value, int64_t row) { return {value, row}; }
  static int64_t result(Total total) { return total.row; }

  static bool beats(T a, T b) {
    if constexpr (kIsReal<T>) {
      if (::isnan(a)) return !::isnan(b);
    }
    return kGreatest ? a > b : a < b;
  }

  static Total merge(Total a, Total b) {
    return beats(b.value, a.value) || (b.row < a.row && !beats(a.value, b.value)) ? b : a;
  }
};

template <class T>
using FirstGreatest = PositionFold<T, true>;
template <class T>
using FirstLeast = PositionFold<T, false>;

}  // namespace boxwright::generated
