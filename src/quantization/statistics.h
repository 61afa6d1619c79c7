#pragma once

#include <cstdint>
#include <vector>

#include "ir/ops/byte_grid.h"
#include "runtime/tensor.h"

namespace boxwright::quantization {

/// The values that a grid is to cover. Zero is always one, since padding must be exact.
struct Range {
  double low = 0;
  double high = 0;

  void include(const Range& other);
  /// Whether a grid can span it: it is neither empty nor of an extreme size.
  bool suits_a_grid() const;
  /// Whether `other` should have a grid of its own, since it would get too few steps of this one.
  bool dwarfs(const Range& other) const;
  ops::ByteGrid grid() const;
};

/// What one tensor has held in all calls so far. Its size does not depend on their number.
class Statistics {
 public:
  /// `x` is dense float32, and its last axis is the same in every call.
  void add(const Tensor& x);

  bool is_finite() const;
  /// The range whose grid has the least squared error, from rounding and clipping together.
  Range best_range() const;
  double squared_error(const Range& range) const;
  double sum_of_squares() const { return squared_error({}); }

  int64_t rows = 0;
  std::vector<double> channel_sums;

 private:
  std::vector<int64_t> counts_;  // By a float's leading bits, so that no range has to be known beforehand.
  Range extremes_;
};

}  // namespace boxwright::quantization
