// Ops that work element by element, with PyTorch's values. Integers wrap, and dividing one by zero is an error.
#pragma once

#include "ir/declaration.h"

namespace boxwright::ops {

constexpr unsigned kCheapPointwise = kPointwise | kInLoops;
constexpr unsigned kCostlyPointwise = kCheapPointwise | kCostly;

inline Types of_one_type(const Values& operands, bool is_defined = true) {
  const Value first = operands[0];
  ensure(is_defined, "is not defined on ", first.dtype());
  for (const Value operand : operands) expect(operand, first.dtype(), first.shape());
  return {first.type()};
}

struct OnFloats {
  static Types infer(const Values& x) { return of_one_type(x, is_float(x[0].dtype())); }
};
BOXWRIGHT_OP(exp, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(expm1, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(log, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(log2, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(log1p, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(sqrt, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(sin, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(cos, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(tanh, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(erf, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(sigmoid, OnFloats, "x", kCostlyPointwise)
BOXWRIGHT_OP(floor, OnFloats, "x", kCheapPointwise)
BOXWRIGHT_OP(ceil, OnFloats, "x", kCheapPointwise)
BOXWRIGHT_OP(round, OnFloats, "x", kCheapPointwise)  // Halves go to the even neighbour.
BOXWRIGHT_OP(trunc, OnFloats, "x", kCheapPointwise)
BOXWRIGHT_OP(div, OnFloats, "a, b", kCheapPointwise)
BOXWRIGHT_OP(atan2, OnFloats, "y, x", kCostlyPointwise)
/// Has the value of x. Its gradient goes to `history`, or nowhere.
BOXWRIGHT_OP(detach, OnFloats, "x, history?", kCheapPointwise | kUnsaved)

struct OnNumbers {
  static Types infer(const Values& x) { return of_one_type(x, x[0].dtype() != DType::boolean); }
};
BOXWRIGHT_OP(neg, OnNumbers, "x", kCheapPointwise)
BOXWRIGHT_OP(abs, OnNumbers, "x", kCheapPointwise)
BOXWRIGHT_OP(sub, OnNumbers, "a, b", kCheapPointwise)
BOXWRIGHT_OP(floor_div, OnNumbers, "a, b", kCostlyPointwise)
BOXWRIGHT_OP(trunc_div, OnNumbers, "a, b", kCostlyPointwise)
BOXWRIGHT_OP(remainder, OnNumbers, "a, b", kCostlyPointwise)  // Takes the divisor's sign.
BOXWRIGHT_OP(fmod, OnNumbers, "a, b", kCostlyPointwise)       // Takes the dividend's sign.
BOXWRIGHT_OP(pow, OnNumbers, "base, exponent", kCostlyPointwise)

struct OnBits {
  static Types infer(const Values& x) { return of_one_type(x, !is_float(x[0].dtype())); }
};
BOXWRIGHT_OP(bit_not, OnBits, "x", kCheapPointwise)
BOXWRIGHT_OP(bit_and, OnBits, "a, b", kCheapPointwise)
BOXWRIGHT_OP(bit_or, OnBits, "a, b", kCheapPointwise)
BOXWRIGHT_OP(bit_xor, OnBits, "a, b", kCheapPointwise)

struct OnAnything {
  static Types infer(const Values& x) { return of_one_type(x); }
};
BOXWRIGHT_OP(add, OnAnything, "a, b", kCheapPointwise)
BOXWRIGHT_OP(mul, OnAnything, "a, b", kCheapPointwise)

/// NaN wins.
struct Extremum {
  std::optional<bool> tie;  // Whether the first of equal operands gets all the gradient, or none. Otherwise, half.
  BOXWRIGHT_ATTRIBUTES(unsaved(tie))

  static Types infer(const Values& x) { return of_one_type(x); }
};
BOXWRIGHT_OP(minimum, Extremum, "a, b", kCheapPointwise)
BOXWRIGHT_OP(maximum, Extremum, "a, b", kCheapPointwise)

struct Comparison {
  static Types infer(const Values& x) { return {{DType::boolean, of_one_type(x)[0].shape}}; }
};
BOXWRIGHT_OP(eq, Comparison, "a, b", kCheapPointwise)
BOXWRIGHT_OP(ne, Comparison, "a, b", kCheapPointwise)
BOXWRIGHT_OP(lt, Comparison, "a, b", kCheapPointwise)
BOXWRIGHT_OP(le, Comparison, "a, b", kCheapPointwise)

struct Where {
  static Types infer(const Values& x) {
    expect(x[0], DType::boolean, x[1].shape());
    return of_one_type(tail(x, 1));
  }
};
BOXWRIGHT_OP(where, Where, "condition, then, otherwise", kCheapPointwise)

struct Cast {
  DType dtype = DType::f32;
  bool implicit = false;  // The model did not ask for it, so it need not round.
  BOXWRIGHT_ATTRIBUTES(dtype, implicit)

  Types infer(const Values& x) const { return {{dtype, x[0].shape()}}; }
};
BOXWRIGHT_OP(cast, Cast, "x", kCheapPointwise)

}  // namespace boxwright::ops
