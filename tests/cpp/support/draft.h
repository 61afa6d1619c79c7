#pragma once

#include <map>
#include <vector>

#include "api/weights.h"
#include "ir/builder.h"
#include "ir/ops.h"
#include "support/random.h"

namespace boxwright::testing {

/// A random graph on its way, with the tensors to run it on. It is valid at their sizes, if not at all others.
class Draft : public Builder {
 public:
  explicit Draft(Random& random) : random(random) {}

  bool one_in(int64_t count) { return random.integer(1, count) == 1; }

  /// A constant or a new symbol, for the shape of an input.
  Expr size(int64_t low, int64_t high);
  /// Of such sizes, which are now and then zero.
  Shape shape(int64_t fewest_axes, int64_t most_axes);
  int64_t value_of(const Expr& size) const;
  int64_t axis_of(Value x) { return random.integer(0, x.rank() - 1); }

  /// Eighths from -2 to 2, so that there are ties, and a half type holds each.
  Value input(const Shape& shape, DType dtype = DType::f32);
  Value parameter(const Shape& shape, DType dtype = DType::f32);
  /// As `input`, with some NaNs and infinities.
  Value rough_input(const Shape& shape);
  /// An input of positions along an axis of `size`, counted from either end.
  Value positions(const Shape& shape, const Expr& size);
  Value number(Value like, double value) { return full_like(like, Expr::real(value)); }

  /// Now and then makes `x` an output too, since a second reader forbids many rewrites.
  Value shared(Value x);

  // These add their node as it is, where the Builder would merge it or leave it out.
  Value any_reshape(Value x);
  Value any_permute(Value x);
  Value any_expand(Value x);
  Value any_slice(Value x, int64_t axis);
  Value any_view(Value x);
  /// Puts a new input into some of `axis`, and perhaps only some of the other axes.
  Value any_overwrite(Value x, int64_t axis);

  /// Any order of `rank` axes but their own, if there is another.
  Ints order(int64_t rank);
  ops::ConvGeometry window(int64_t kernel);
  Value conv(Value x, int64_t channels, int64_t kernel, const ops::ConvGeometry& window);
  Value linear(Value x, int64_t channels);

  Random& random;
  std::vector<Tensor> inputs;
  std::vector<Parameter> parameters;

 private:
  struct Stretch {
    Expr start;
    Expr size;
    int64_t step;
  };

  Stretch stretch(const Expr& whole, int64_t step);
  Tensor tensor(const Shape& shape, DType dtype);

  std::map<Expr, int64_t> sizes_;
};

}  // namespace boxwright::testing
