// The micro-kernels under every dense operation. Each computes a strip: a few output rows, held in registers.
//
// Rows are reached through pointers, so one kernel serves matrices, convolution windows and scattered pixels. No sum
// depends on which strip or which call holds it, so callers may cut rows and columns to suit the thread count.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/dense/epilogue.h"

namespace boxwright::cpu {

constexpr int64_t kStripRows = 6;
constexpr int64_t kMaxPanelVectors = 4;

/// Where each row of a strip starts in one segment of the left operand.
using StripSources = std::array<const float*, kStripRows>;

struct StripTargets {
  std::array<float*, kStripRows> out;
  std::array<const float*, kStripRows> residual;  // Null where there is none.
};

/// Memory to pull into the cache while the arithmetic runs.
struct Prefetch {
  const float* start = nullptr;
  int64_t step = 0;  // In bytes; `StripKernels::depth_per_prefetch` gives the pace.
};

/// out[row, column] = the sum over segments and depth of source[segment][row][depth] * weights[segment, depth, column].
/// Depthwise, `depth` is unused and each column reads its own element of the source.
struct StripProduct {
  const StripSources* sources = nullptr;
  int64_t segments = 0;
  int64_t source_offset = 0;
  int64_t depth = 0;  // Of one segment.

  const float* weights = nullptr;
  int64_t panel_stride = 0;

  const StripTargets* targets = nullptr;
  int64_t first_column = 0;  // In the targets and the bias.
  int64_t columns = 0;
  bool accumulate = false;             // Adds what the targets already hold.
  const Epilogue* epilogue = nullptr;  // Null stores bare sums.

  const StripTargets* next_targets = nullptr;  // Optional, to prefetch.
  Prefetch next_weights;                       // Moves by `panel_stride` with each panel.
  Prefetch next_sources;
};

struct StripKernels {
  using Kernel = void (*)(const StripProduct&);

  int64_t lanes = 0;
  int64_t panel_width = 0;  // The columns of the register tile.
  int64_t depth_per_prefetch = 0;

  /// Indexed by [rows - 1][vectors in a row of the panel - 1].
  std::array<std::array<Kernel, kMaxPanelVectors>, kStripRows> multiply{};

  /// Indexed by [rows - 1]. Its weights are one panel, with rows `panel_stride` apart and padded to whole vectors.
  std::array<Kernel, kStripRows> depthwise{};

  /// Stores `product.columns` sums, padded to whole vectors, to one row of the targets as a kernel would.
  void (*finish_row)(const StripProduct& product, int64_t row, const float* sums) = nullptr;
};

/// Those of the active instruction set.
const StripKernels& strip_kernels();

}  // namespace boxwright::cpu
