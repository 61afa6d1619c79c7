// Exact products with vpmaddubsw, for x86 CPUs without VNNI. It is faster than widening, but its sums have 16 bits.
//
// No weight exceeds 127, so some products fit in 16 bits if their bytes add up to at most 258. After a ReLU or a SiLU
// that nearly always holds for two, and often for four. The depth is cut into units of two words, and the few *large*
// units that break the rule are set aside.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu/int8/products.h"

namespace boxwright::cpu::int8 {

constexpr int64_t kUnitWords = 2;

/// A product computes a multiple of so many rows, so both operands need room for those.
constexpr int64_t kSmallByteRows = 4;

struct LargeUnit {
  int32_t row;
  int32_t first_word;
  std::array<int32_t, kUnitWords> words;
};

struct SmallRows {
  void (*multiply)(const Product&);  // For words of four bytes, in whole units.
  std::span<const LargeUnit> large;
};

struct SmallByteKernels {
  /// Moves the large units of dense rows to `room`, and leaves zeros. With too many it gives nothing, and the rows are
  /// spoilt. They must be followed by space for a vector.
  std::optional<SmallRows> (*set_aside)(int32_t* left, int64_t rows, int64_t depth, std::span<LargeUnit> room);

  /// Adds the products of large units with a whole panel to the sums.
  void (*add_large)(std::span<const LargeUnit> units, const int32_t* panel, int64_t width, int32_t* sums,
                    int64_t sum_stride);
};

/// Null unless the active instruction set gains from them.
const SmallByteKernels* small_byte_kernels();

}  // namespace boxwright::cpu::int8
