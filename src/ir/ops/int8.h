// Activations as bytes, and the layers that multiply them. docs/internals/int8.md says how they come about.
#pragma once

#include "ir/ops/layers.h"

namespace boxwright::ops {

struct OnGrid {
  ByteGrid grid{{1, 0}};
  BOXWRIGHT_ATTRIBUTES(grid)

  Types converted(Value x, DType from, DType to) const {
    grid.check();
    expect(x, from, x.shape());
    return {{to, x.shape()}};
  }
};

/// The nearest value of the grid.
struct RoundToGrid {
  OnGrid on;
  BOXWRIGHT_ATTRIBUTES(on)

  Types infer(const Values& x) const { return on.converted(x[0], DType::f32, DType::f32); }
  Value formula(Builder& b, const Values& x) const { return on.grid.value_of(on.grid.nearest({b, x[0]})); }
};
BOXWRIGHT_OP(round_to_grid, RoundToGrid, "x", kKernel)

/// The byte that stands for the nearest value of the grid.
struct Quantize {
  OnGrid on;
  BOXWRIGHT_ATTRIBUTES(on)

  Types infer(const Values& x) const { return on.converted(x[0], DType::f32, DType::u8); }
  Value formula(Builder& b, const Values& x) const { return on.grid.nearest({b, x[0]}).to(DType::u8); }
};
BOXWRIGHT_OP(quantize, Quantize, "x", kKernel | kUnsaved)

/// The value that a byte stands for.
struct Dequantize {
  OnGrid on;
  BOXWRIGHT_ATTRIBUTES(on)

  Types infer(const Values& x) const { return on.converted(x[0], DType::u8, DType::f32); }
  Value formula(Builder& b, const Values& x) const { return on.grid.value_of(Term(b, x[0]).to(DType::f32)); }
};
BOXWRIGHT_OP(dequantize, Dequantize, "x", kKernel | kUnsaved)

/// The residual and the result of an int8 layer are bytes if they have a grid, and float32 otherwise.
struct Int8Results {
  std::optional<ByteGrid> residual_grid;
  std::optional<ByteGrid> result_grid;
  BOXWRIGHT_ATTRIBUTES(residual_grid, result_grid)

  static DType dtype_on(const std::optional<ByteGrid>& grid) {
    if (grid) grid->check();
    return grid ? DType::u8 : DType::f32;
  }

  /// The type of a layer that has the operands (x, weight, bias, residual?).
  Types layer_type(const Int8Input& input, const Values& operands, const Shape& shape) const {
    ensure(input.x_grid && operands[0].dtype() == DType::u8, "expected bytes and their grid");
    ensure(operands[1].dtype() == DType::f32, "expected a weight of float32");
    expect(operands[2], DType::f32, {shape.back()});
    ensure(!residual_grid || operands.size() > 3, "only a residual can have a 'residual_grid'");
    for (const Value residual : tail(operands, 3)) expect(residual, dtype_on(residual_grid), shape);
    return {{dtype_on(result_grid), shape}};
  }
};

/// A convolution of the values that the bytes of x stand for. Its sums are exact, and its epilogue is in float32.
struct Int8Conv {
  Conv conv;
  Int8Results results;
  BOXWRIGHT_ATTRIBUTES(conv, results)

  Types infer(const Values& operands) const {
    return results.layer_type(conv.int8, conv.sparse ? part(operands, 0, 3) : operands, conv.result_shape(operands));
  }
  void require(const Node& node, Preconditions& p) const { conv.require(node, p); }
};
BOXWRIGHT_OP(int8_conv, Int8Conv, "x, weight, bias, residual_or_mask?", kKernel | kUnsaved)

/// Likewise, a linear layer.
struct Int8Linear {
  Linear linear;
  Int8Results results;
  BOXWRIGHT_ATTRIBUTES(linear, results)

  Types infer(const Values& operands) const {
    return results.layer_type(linear.int8, operands, linear.result_shape(operands));
  }
};
BOXWRIGHT_OP(int8_linear, Int8Linear, "x, weight, bias, residual?", kKernel | kUnsaved)

/// Shows x to the call's observer, which calibrates a grid with it.
struct Observe {
  int64_t number = 0;  // Tells the observer which tensor it is.
  BOXWRIGHT_ATTRIBUTES(number)

  static Types infer(const Values& x) {
    expect(x[0], DType::f32, x[0].shape());
    return {};
  }
};
BOXWRIGHT_OP(observe, Observe, "x", kKernel | kEffect | kUnsaved)

}  // namespace boxwright::ops
