// What the convolution algorithms share: the packed weights, and the walk over the outputs of a call.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/dense/conv.h"
#include "cpu/dense/gemm.h"
#include "cpu/dense/kept_weights.h"
#include "cpu/dense/sliding_depthwise.h"

namespace boxwright::cpu {

/// Along one axis, output `first + i * step` reads input `i * input_step + tap.offset` for each tap.
struct PhaseAxis {
  struct Tap {
    int64_t index;  // In the kernel.
    int64_t offset;
  };

  int64_t first = 0;
  int64_t step = 1;
  int64_t input_step = 1;
  std::vector<Tap> taps;  // By rising offset, so at stride 1 a transposed convolution is a plain one.
};

/// Outputs that use the same taps. A plain convolution has one phase, and a transposed one has stride x stride.
struct ConvPhase {
  PhaseAxis y;
  PhaseAxis x;
  /// Of the first group, whose rows run over [tap y][tap x][input channel]; the other groups follow it. Depthwise,
  /// there is one row for each tap, with all channels in it.
  Panels panels;

  int64_t taps() const { return static_cast<int64_t>(y.taps.size() * x.taps.size()); }
};

/// A 7x7 kernel at stride 2 is a 4x4 kernel at stride 1, once each 2x2 pixels are folded into the channels of one.
/// Layers with so few input channels are packed that way too.
constexpr int64_t kMaxFoldedChannels = 8;

struct PackedConv {
  ConvParams params;
  bool depthwise = false;
  SlidingKernel sliding = nullptr;  // If it is depthwise, and there is one.
  std::vector<ConvPhase> phases;
  std::span<const WinogradForm> winograd_forms;
  Panels winograd_panels;             // The first phase's, or a float32 copy if those are bfloat16 and a form needs it.
  Panels folded_panels;               // Empty, or with rows over [tap y][tap x][pixel y][pixel x][input channel].
  std::vector<float> channel_scales;  // If a Winograd form applies. To fold, they come twice and are padded.
  Block weights;                      // Empty if the panels lie in the caller's memory.
  KeptWeights transformed;
  Block zeros;  // Stands in for any pixel outside the image, and for an absent bias or residual.
};

inline bool inside(int64_t index, int64_t size) { return static_cast<uint64_t>(index) < static_cast<uint64_t>(size); }

/// The pixels of a run whose inputs all lie in [0, size), if the first pixel reads from `low` to `high`.
inline Range pixels_inside(int64_t length, int64_t low, int64_t high, int64_t step, int64_t size) {
  Range range{0, length};
  while (range.size() > 0 && low + range.begin * step < 0) ++range.begin;
  while (range.size() > 0 && high + (range.end - 1) * step >= size) --range.end;
  return range;
}

/// Neighbours in one row of a `CellGrid`. The row and the column count cells, not pixels.
struct CellRun {
  const ConvImage* image;
  int64_t item;  // In the batch.
  int64_t row;
  int64_t column;
  int64_t length;
};

/// Numbers the cells (pixels of a phase, or Winograd tiles) of all images of a call in one sequence. Of images
/// with a mask, which must be all or none, only the cells that hold a wanted pixel count.
class CellGrid {
 public:
  /// Along each axis, cells start at output `first` and at every `step` after it, and span `extent` outputs.
  struct Axis {
    int64_t first;
    int64_t step;
    int64_t extent = 1;
  };

  /// Of squares that cover the output.
  static CellGrid tiles(const ConvParams& params, std::span<const ConvImage> images, int64_t side) {
    return {params, images, {0, side, side}, {0, side, side}};
  }

  CellGrid(const ConvParams& params, std::span<const ConvImage> images, Axis y, Axis x);

  int64_t count() const { return count_; }

  /// Fills `runs` with the cells of `range`, and returns those that it used. `range.size()` of them are always enough.
  std::span<const CellRun> list(Range range, CellRun* runs) const;

  CellRun operator[](int64_t index) const {
    CellRun cell{};
    list({index, index + 1}, &cell);
    return cell;
  }

 private:
  struct Entry {
    const ConvImage* image;
    int64_t first;
    int64_t rows;
    int64_t columns;
  };

  void add_wanted_cells(const ConvParams& params, const ConvImage& image, Axis y, Axis x);
  std::span<const CellRun> list_wanted(Range range, CellRun* runs) const;

  std::vector<Entry> entries_;
  std::vector<CellRun> wanted_;  // One for each cell.
  int64_t count_ = 0;
};

}  // namespace boxwright::cpu
