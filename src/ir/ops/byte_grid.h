#pragma once

#include "ir/declaration.h"
#include "ir/formulas.h"

namespace boxwright::ops {

/// The 256 floats that a byte can stand for: (byte - zero point) * scale. Its text is [scale, zero point].
struct ByteGrid : std::array<double, 2> {
  // Within these, the scale, its inverse and every value of the grid are normal floats.
  static constexpr double kLeastScale = 0x1p-100;
  static constexpr double kMostScale = 0x1p100;
  static constexpr double kLastByte = 255;

  float scale() const { return static_cast<float>(front()); }
  float inverse_scale() const { return 1 / scale(); }
  int zero_point() const { return static_cast<int>(back()); }

  void check() const {
    ensure(front() >= kLeastScale && front() <= kMostScale, "a grid's scale is out of range");
    ensure(back() >= 0 && back() <= kLastByte && back() == zero_point(), "a grid's zero point is no byte");
  }

  /// The nearest byte, as a float. Halves go to the even neighbour, and NaN to 0.
  Term nearest(Term x) const {
    const Term byte = (x * inverse_scale()).apply(Op::round) + back();
    return (0.0 < byte).choose(byte.at_most(kLastByte), 0.0);
  }

  Term value_of(Term byte) const { return (byte - back()) * scale(); }
};

/// A layer with a grid is one that may run in int8. It reads x rounded to that grid. The weights of each of its output
/// channels are whole multiples of the largest one's magnitude over 127, and a kernel may round them to such.
struct Int8Input {
  std::optional<ByteGrid> x_grid;
  BOXWRIGHT_ATTRIBUTES(x_grid)

  void check(Value x) const {
    if (!x_grid) return;
    x_grid->check();
    ensure(x.dtype() == DType::f32 || x.dtype() == DType::u8, "only float32 can be rounded to a grid");
  }
};

}  // namespace boxwright::ops
