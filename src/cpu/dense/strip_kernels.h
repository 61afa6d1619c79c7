// The micro-kernels under every dense operation. Each computes a strip: a few output rows, held in registers.
//
// Rows are reached through pointers, so one kernel serves matrices, convolution windows and scattered pixels. No sum
// depends on which strip or which call holds it, so callers may cut rows and columns to suit the thread count.
//
// The bfloat16 kernels round their sources as they read them, and still sum in float32. Each float of their weights
// holds two bfloat16 values that are neighbours in the depth, and every depth counts those pairs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/dense/epilogue.h"
#include "runtime/memory.h"

namespace boxwright::cpu {

constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
constexpr int64_t kStripRows = 6;
constexpr int64_t kMaxPanelVectors = 4;

/// Kernels look this far past a block's last row in its tables, for addresses to prefetch.
constexpr int64_t kLookaheadRows = 2 * kStripRows;

/// Where the rows of a left operand are, and where their results go. The depth is cut into equal segments, each
/// contiguous in memory.
struct RowBlock {
  int64_t rows = 0;
  int64_t segments = 1;
  const float** sources = nullptr;   // [segment][table_rows()]
  float** out = nullptr;             // [table_rows()]
  const float** residual = nullptr;  // Likewise, or null.
  const float** gate = nullptr;      // Likewise, or null.

  int64_t table_rows() const { return rows + kLookaheadRows; }
};

/// Memory that the inner loop pulls into the cache.
struct Prefetch {
  int64_t distance = 0;  // In floats, from what the loop reads first.
  int64_t step = 0;      // In bytes; `StripKernels::depth_per_prefetch` gives the pace.
};

/// Where the bfloat16 kernels keep the rounded sources, with the segments of a row end to end.
struct RoundedRows {
  float* data = nullptr;
  int64_t stride = 0;  // At least one vector more than a row.
  bool ready = false;  // An earlier product left them there.
  bool keep = false;   // For a later product. Otherwise each strip overwrites the one before.
};

/// out[row, column] = the sum over segments and depth of source[segment][row][depth] * weights[segment, depth, column].
/// Depthwise, `depth` is unused and each column reads its own element of the source.
struct StripProduct {
  RowBlock block;
  int64_t first_segment = 0;
  int64_t segments = 0;
  int64_t source_offset = 0;
  int64_t depth = 0;  // Of one segment.
  RoundedRows rounded;

  const float* weights = nullptr;
  int64_t panel_stride = 0;

  int64_t first_column = 0;  // In the targets and the bias.
  int64_t columns = 0;
  bool accumulate = false;             // Adds what the targets already hold.
  const Epilogue* epilogue = nullptr;  // Null stores bare sums.

  bool prefetch_targets = false;
  Prefetch next_sources;
  Prefetch next_weights;
  int64_t weights_per_strip = 0;  // Each strip prefetches its own share of the next weights.
  uint64_t fresh_segments = 0;    // A bit for each segment, from the first, that earlier rows have not read.
};

struct StripKernels {
  /// Computes `strips` strips, from `first_row` of the block on.
  using Kernel = void (*)(const StripProduct& product, int64_t first_row, int64_t strips);
  /// Indexed by the rows of a strip, less one.
  using Family = std::array<Kernel, kStripRows>;

  int64_t lanes = 0;
  int64_t panel_width = 0;  // The columns of the register tile.
  int64_t depth_per_prefetch = 0;
  int64_t values_per_float = 1;  // Of the weights: 2 for bfloat16.

  /// Indexed by the vectors in a row of the panel, less one.
  std::array<Family, kMaxPanelVectors> multiply{};

  /// Its weights are one panel, with rows `panel_stride` apart and padded to whole vectors.
  Family depthwise{};

  /// Stores `product.columns` sums, padded to whole vectors, to one row of the targets as a kernel would.
  void (*finish_row)(const StripProduct& product, int64_t row, const float* sums) = nullptr;

  /// Does the epilogue's late part, if it has one, on rows that have been stored.
  void (*finish_late)(const StripProduct& product, int64_t first_row, int64_t rows) = nullptr;
};

/// Computes all rows of the block.
inline void run_strips(const StripKernels& kernels, const StripKernels::Family& family, const StripProduct& product) {
  constexpr int64_t kShortestFullSpeed = 4;  // A strip with fewer rows waits for its sums, and takes as long.
  constexpr int64_t kStripsPerLatePart = 4;  // Their results are still in the L1 cache.
  const int64_t rows = product.block.rows;
  const int64_t rest = rows % kStripRows;
  // The last few strips are made equally short instead.
  const int64_t shared =
      rest == 0 || rest >= kShortestFullSpeed ? 0 : std::min<int64_t>(rest == 1 ? 2 : 1, rows / kStripRows);
  const int64_t whole = rows / kStripRows - shared;
  const int64_t batch = product.epilogue && product.epilogue->has_late_part() ? kStripsPerLatePart : whole;
  int64_t finished = 0;
  for (int64_t strip = 0; strip < whole; strip += batch) {
    family.back()(product, strip * kStripRows, std::min(batch, whole - strip));
    if (strip + batch >= whole) break;
    kernels.finish_late(product, finished, batch * kStripRows);
    finished += batch * kStripRows;
  }
  for (int64_t row = whole * kStripRows, strips = shared + 1; row < rows; --strips) {
    const int64_t height = ceil_div(rows - row, strips);
    family[height - 1](product, row, 1);
    row += height;
  }
  kernels.finish_late(product, finished, rows - finished);
}

/// Those of the active instruction set.
const StripKernels& strip_kernels();

/// For a layer whose factors may be rounded to bfloat16: such kernels if they are faster on this CPU and on segments
/// of this length, and otherwise the float32 ones.
const StripKernels& bfloat16_strip_kernels(int64_t segment_length);

}  // namespace boxwright::cpu
