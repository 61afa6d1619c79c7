// Cache blocking and the split into tasks, around the strip kernels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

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

/// Rounds a stride up to an odd number of cache lines, or what lies that far apart would fall into a few cache sets.
constexpr int64_t odd_lines(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

/// A packed right operand. Its columns are cut into panels as wide as the register tile, each stored row by row. The
/// last panel is narrower if fewer whole vectors hold it, and is padded with zeros. For the bfloat16 kernels, each
/// row holds two of the operand's.
struct Panels {
  const StripKernels* kernels = nullptr;
  float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;

  bool is_bfloat16() const { return kernels->values_per_float > 1; }
  int64_t floats() const { return depth * round_up(columns, kernels->lanes); }
  int64_t count() const { return ceil_div(columns, kernels->panel_width); }

  /// Of the panel that starts at `column`.
  float* start(int64_t column) const { return data + column * depth; }
  int64_t width(int64_t column) const {
    return std::min(kernels->panel_width, round_up(columns - column, kernels->lanes));
  }

  /// Fills `rows` of the panel that starts at `column`. Counting the operand's rows from the first that they hold,
  /// its element (i, j) is from[i * row_stride + j * column_stride].
  void fill(int64_t column, Range rows, const float* from, int64_t row_stride, int64_t column_stride) const;
};

/// `room` if it holds so many floats, and otherwise new memory, which `owner` keeps.
inline float* room_for(int64_t floats, std::span<float> room, Block& owner) {
  if (!room.empty() && floats <= std::ssize(room)) return room.data();
  owner = Block(floats * int64_t{sizeof(float)});
  return owner.as<float>();
}

/// A stretch of the depth that is summed in registers: whole segments, or a part of one.
struct Run {
  int64_t first_segment;
  int64_t segments;
  Range within;
};

/// The depth cut into near-equal runs. The cuts decide the rounding, so they depend on the weights' shape alone.
class Runs {
 public:
  Runs(int64_t segments, int64_t depth, int64_t max_run)
      : segments_(segments),
        length_(segments > 0 ? depth / segments : 0),
        parts_(std::max<int64_t>(ceil_div(length_, max_run), 1)),
        groups_(parts_ > 1 ? segments : ceil_div(segments, max_run / std::max<int64_t>(length_, 1))) {}

  int64_t count() const { return std::max<int64_t>(groups_, 1) * parts_; }
  int64_t first_row(const Run& run) const { return run.first_segment * length_ + run.within.begin; }

  Run operator[](int64_t index) const {
    if (count() == 1) return {0, segments_, {0, length_}};
    const Range group = part_of(segments_, 1, groups_, index / parts_);
    return {group.begin, group.size(), part_of(length_, kLineFloats, parts_, index % parts_)};
  }

 private:
  int64_t segments_;
  int64_t length_;
  int64_t parts_;
  int64_t groups_;
};

/// The most rows that a block may have.
constexpr int64_t kMaxBlockRows = 64 * kStripRows;

/// Points `rows` entries of a table at rows that lie `stride` floats apart.
template <class Pointer>
void point_at_rows(Pointer* table, int64_t rows, std::type_identity_t<Pointer> first, int64_t stride) {
  for (int64_t row = 0; row < rows; ++row) table[row] = first + row * stride;
}

/// A block of rows of plain matrices.
class MatrixRows {
 public:
  /// `residual` is optional, and strided like `out`.
  MatrixRows(int64_t rows, const float* a, int64_t a_stride, float* out, const float* residual, int64_t out_stride);
  MatrixRows(const MatrixRows&) = delete;
  MatrixRows& operator=(const MatrixRows&) = delete;

  RowBlock block;

 private:
  std::array<const float*, kMaxBlockRows + kLookaheadRows> sources_;
  std::array<float*, kMaxBlockRows + kLookaheadRows> out_;
  std::array<const float*, kMaxBlockRows + kLookaheadRows> residual_;
};

constexpr int64_t kLongestRun = 512;

/// Products of one shape, done in turn: the groups of a convolution, or the points of Winograd's. Each lies so many
/// floats after the one before it.
struct ProductSeries {
  int64_t count = 1;
  int64_t source_step = 0;
  int64_t panels_step = 0;
  int64_t target_step = 0;
  const uint8_t* panels_of = nullptr;  // If products share panels: for each, how many steps on its own lie.

  int64_t panels_at(int64_t index) const {
    return panels_step * (panels_of && index < count ? panels_of[index] : index);
  }
};

struct ProductOptions {
  const Epilogue* epilogue = nullptr;  // Null stores bare sums.
  bool accumulate = false;             // Adds what the targets already hold.
  int64_t source_offset = 0;           // Added to every source pointer.
  int64_t target_offset = 0;           // Added to the column in the targets and the bias.
  int64_t max_run = kLongestRun;       // The most terms added in one chain. Shorter chains round less.
  ProductSeries series;
  float* rounded = nullptr;  // Scratch memory of `rounded_floats`.

  // These only guide prefetching.
  int64_t source_stride = 0;    // Nonzero if the rows follow each other at about this distance.
  uint64_t fresh_segments = 0;  // Those whose rows are not likely to be in the cache, if there is no such stride.
  bool cached_targets = false;
};

/// The scratch memory that a block of `rows` needs: none, unless the panels are bfloat16.
int64_t rounded_floats(const Panels& panels, int64_t rows);

/// Multiplies `block` by `columns` of `panels`, which must begin at a panel.
void multiply_block(const RowBlock& block, const Panels& panels, Range columns, const ProductOptions& options);

/// The rows of a block that stay in the cache while the weights pass over them.
int64_t cached_rows(const Panels& panels);

/// A product cut into tasks that are short, and enough for the threads. Where it can, it gives each thread's stretch of
/// the tasks a band of whole rows, so that a thread reads what it wrote itself in the layer before.
class ProductSplit {
 public:
  /// `copies` products of this shape share the threads. Rows are cut at multiples of `unit`, which is at most
  /// `max_rows`.
  ProductSplit(int64_t rows, const Panels& panels, int64_t max_rows, int threads, int64_t copies = 1,
               int64_t unit = kStripRows);

  int64_t tasks() const { return bands_ * row_parts_ * column_parts_; }
  Range rows(int64_t task) const {
    const Range band = part_of(rows_, unit_, bands_, task / row_parts_ / column_parts_);
    const Range part = part_of(band.size(), unit_, row_parts_, task % row_parts_);
    return {band.begin + part.begin, band.begin + part.end};
  }
  Range columns(int64_t task) const {
    return part_of(columns_, panel_width_, column_parts_, task / row_parts_ % column_parts_);
  }

 private:
  int64_t rows_;
  int64_t unit_;
  int64_t columns_;
  int64_t panel_width_;
  int64_t bands_ = 1;
  int64_t row_parts_ = 0;  // Of a band.
  int64_t column_parts_ = 0;
};

}  // namespace boxwright::cpu
