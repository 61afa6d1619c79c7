// The micro-kernels under a weight's gradient. Its sums run over pixels, so here the depth is the outer axis of both
// factors, and each step of it adds one outer product. No sum depends on which call or register tile holds it.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/dense/strip_kernels.h"

namespace boxwright::cpu {

/// The most terms added in one chain. So many rows of a panel stay near the core.
constexpr int64_t kGradientDepth = 128;

/// What one entry of `OuterProducts::upcoming` stands for.
constexpr int64_t kUpcomingFloats = 4 * kLineFloats;

template <class T>
struct Strided {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return data + row * stride; }
};

/// sums[row][column] = the sum over the depth of left[depth][row] * right[depth][column].
struct OuterProducts {
  Strided<const float> left;
  Strided<const float> right;
  Strided<float> sums;
  int64_t depth = 0;
  int64_t rows = 0;
  int64_t columns = 0;                     // In whole vectors.
  bool accumulate = false;                 // Adds what `sums` already holds.
  std::span<const float* const> upcoming;  // Memory to pull into the cache meanwhile.
};

struct GradientKernels {
  int64_t lanes = 0;
  int64_t panel_width = 0;

  void (*multiply)(const OuterProducts& products) = nullptr;

  /// Copies `rows` rows of `count` floats, or writes zeros if `from` has no data.
  void (*copy)(Strided<const float> from, Strided<float> to, int64_t rows, int64_t count) = nullptr;

  /// Adds the sum over `rows` of a[row][i] * b[row][i] to each of `count` sums, which are padded to whole vectors.
  void (*add_products)(Strided<const float> a, Strided<const float> b, int64_t rows, int64_t count,
                       float* sums) = nullptr;
};

/// Those of the active instruction set.
const GradientKernels& gradient_kernels();

}  // namespace boxwright::cpu
