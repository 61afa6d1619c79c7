// Cache blocking and the split into tasks, around the strip kernels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/dense/epilogue.h"
#include "cpu/dense/strip_kernels.h"
#include "runtime/memory.h"

namespace boxwright::cpu {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// Part `index` of `parts` near-equal parts of [0, count), cut at multiples of `unit`.
inline Range part_of(int64_t count, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = ceil_div(count, unit);
  const auto cut = [&](int64_t i) { return std::min(count, (units / parts * i + std::min(i, units % parts)) * unit); };
  return {cut(index), cut(index + 1)};
}

/// A packed right operand. Its columns are cut into panels as wide as the register tile, each stored row by row. The
/// last panel is narrower if fewer whole vectors hold it, and is padded with zeros.
struct Panels {
  const StripKernels* kernels = nullptr;
  float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;

  int64_t floats() const { return depth * round_up(columns, kernels->lanes); }
  int64_t count() const { return ceil_div(columns, kernels->panel_width); }

  /// Of the panel that starts at `column`.
  float* start(int64_t column) const { return data + column * depth; }
  int64_t width(int64_t column) const {
    return std::min(kernels->panel_width, round_up(columns - column, kernels->lanes));
  }

  /// Fills `rows` of the panel that starts at `column`. Element (rows.begin + i, j) of the whole operand is
  /// from[i * row_stride + j * column_stride].
  void fill(int64_t column, Range rows, const float* from, int64_t row_stride, int64_t column_stride) const;
};

/// Some rows of a left operand, and where their results go. The depth is cut into equal segments, each contiguous.
struct RowBlock {
  StripSources* sources = nullptr;  // [strip][segment]
  StripTargets* targets = nullptr;  // [strip]
  int64_t rows = 0;
  int64_t segments = 1;
  int64_t source_stride = 0;  // Nonzero if the rows follow each other at about this distance, for prefetching.

  int64_t strips() const { return ceil_div(rows, kStripRows); }

  /// Makes this a block of plain matrices, with one segment. `residual` is optional, and strided like `out`.
  void point_at(const float* a, int64_t a_stride, float* out, const float* residual, int64_t out_stride);
};

/// The most rows that a block may have.
constexpr int64_t kMaxBlockRows = 32 * kStripRows;

/// Room for the pointers of a block with one segment.
struct MatrixRows {
  RowBlock block(int64_t rows) { return {sources.data(), targets.data(), rows}; }

  std::array<StripSources, kMaxBlockRows / kStripRows> sources;
  std::array<StripTargets, kMaxBlockRows / kStripRows> targets;
};

struct ProductOptions {
  const Epilogue* epilogue = nullptr;   // Null stores bare sums.
  bool accumulate = false;              // Adds what the targets already hold.
  int64_t source_offset = 0;            // Added to every source pointer.
  int64_t target_offset = 0;            // Added to the column in the targets and the bias.
  int64_t max_run = 512;                // The most terms added in one chain. Shorter chains round less.
  bool cached_targets = false;          // The targets need no prefetching.
  const float* next_panels = nullptr;   // Panels of the same shape that will be multiplied next, to prefetch.
  const float* next_sources = nullptr;  // Likewise, rows of the same shape.
};

/// Multiplies `block` by `columns` of `panels`, which must begin at a panel.
void multiply_block(const RowBlock& block, const Panels& panels, Range columns, const ProductOptions& options);

/// A product cut into tasks that are short, fit the cache, and are enough for the threads.
class ProductSplit {
 public:
  /// `copies` products of this shape share the threads.
  ProductSplit(int64_t rows, const Panels& panels, int threads, int64_t copies = 1, int64_t max_rows = kMaxBlockRows);

  int64_t tasks() const { return row_parts_ * column_parts_; }
  Range rows(int64_t task) const { return part_of(rows_, kStripRows, row_parts_, task % row_parts_); }
  Range columns(int64_t task) const { return part_of(columns_, panel_width_, column_parts_, task / row_parts_); }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t panel_width_;
  int64_t row_parts_ = 0;
  int64_t column_parts_ = 0;
};

}  // namespace boxwright::cpu
