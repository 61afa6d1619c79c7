// The integer inner loops. Their operands are *words* of 32 bits, each holding neighbours in the depth: two int16
// values, or four bytes. One step adds the products within a word to a lane of sums.
#pragma once

#include <cstdint>

namespace boxwright::cpu::int8 {

/// The rows of sums that are held in registers.
constexpr int64_t kProductRows = 6;

/// sums[row, column] = the sum over the depth of left[row, word] . panel[word, column]. Sums wrap around.
struct Product {
  const int32_t* left = nullptr;
  int64_t left_stride = 0;
  int64_t rows = 0;
  const int32_t* panel = nullptr;  // [depth, width]
  int64_t depth = 0;
  int64_t width = 0;  // Whole vectors, up to `ProductKernels::panel_width`.
  int32_t* sums = nullptr;
  int64_t sum_stride = 0;
  bool accumulate = false;  // Adds to what the sums hold.
  /// Memory that is pulled into the cache meanwhile.
  const void* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

/// Copies `length` bytes of each of some rows into a left operand, as its values from `first` on.
struct Gather {
  const uint8_t* from = nullptr;
  int64_t from_stride = 0;
  int32_t* to = nullptr;
  int64_t to_stride = 0;
  int64_t rows = 0;
  int64_t first = 0;
  int64_t length = 0;
};

/// sums[row, column] = the sum over taps of pixels[tap, row][first + column] * weights[tap, first + column].
struct Depthwise {
  static constexpr int64_t kRowsTogether = 4;

  const uint8_t* const* pixels = nullptr;
  int64_t taps = 0;
  int64_t rows = 0;  // A multiple of kRowsTogether.
  const int32_t* weights = nullptr;
  int64_t channels = 0;
  int64_t first = 0;
  int64_t columns = 0;  // At least a vector.
  int32_t* sums = nullptr;
  int64_t sum_stride = 0;
};

struct ProductKernels {
  int64_t lanes = 0;
  int64_t panel_width = 0;

  /// Of `gather` and `multiply`: the values in a word, and what is taken off each byte to make a value.
  int64_t values_per_word = 0;
  int32_t centre = 0;
  void (*gather)(const Gather&) = nullptr;
  void (*multiply)(const Product&) = nullptr;

  /// For words of four bytes as they are, and of two int16 values, whatever `values_per_word` is.
  void (*gather_bytes)(const Gather&) = nullptr;
  void (*multiply_pairs)(const Product&) = nullptr;
  void (*depthwise)(const Depthwise&) = nullptr;
};

/// Those of the active instruction set.
const ProductKernels& product_kernels();

}  // namespace boxwright::cpu::int8
