// What the algorithms share during one call.
#pragma once

#include <span>
#include <vector>

#include "cpu/dense/packed_conv.h"
#include "cpu/int8/weights.h"

namespace boxwright::cpu::int8 {

/// The squares of outputs that a call must compute, in one sequence over all its images.
class Cells {
 public:
  Cells(const ConvParams& params, std::span<const Image> images, int64_t side);
  Cells(const Cells&) = delete;
  Cells& operator=(const Cells&) = delete;

  int64_t count() const { return grid_.count(); }
  /// `range.size()` runs are always enough.
  std::span<const CellRun> list(Range range, CellRun* runs) const { return grid_.list(range, runs); }
  const Image& image_of(const CellRun& run) const { return images_[run.image - outlines_.data()]; }

 private:
  std::span<const Image> images_;
  std::vector<ConvImage> outlines_;  // With the sizes of the outputs, and the masks.
  CellGrid grid_;
};

/// Cuts rows and columns into tasks that keep all threads busy. The sums are exact, so any cut gives the same result.
class TaskSplit {
 public:
  struct Extent {
    int64_t count;
    int64_t unit;  // Cuts lie at its multiples.
  };

  TaskSplit(Extent rows, int64_t most_rows, Extent columns, int threads);

  int64_t tasks() const { return row_parts_ * column_parts_; }
  Range rows(int64_t task) const { return part_of(rows_.count, rows_.unit, row_parts_, task / column_parts_); }
  Range columns(int64_t task) const {
    return part_of(columns_.count, columns_.unit, column_parts_, task % column_parts_);
  }

 private:
  Extent rows_, columns_;
  int64_t row_parts_;
  int64_t column_parts_ = 1;
};

class Call {
 public:
  /// `centre` is what the algorithm takes off each byte before it multiplies.
  Call(const Weights& weights, const Conversion& conversion, int32_t centre, Workers& workers);

  /// Zero points, for as many pixels as the kernel is wide.
  const uint8_t* padding() const { return padding_; }

  /// Fills `count` targets, for the outputs from `pixel` on.
  void point_at(const Image& image, int64_t pixel, int64_t count, Target* targets) const;

  void prefetch(const SumBlock& block) const { prefetch_targets(finish_.conversion, block); }
  void finish(const SumBlock& block) const { weights.finish(finish_, block); }

  const Weights& weights;
  Workers& workers;

 private:
  Finish finish_;
  const uint8_t* padding_ = nullptr;
};

void direct_conv(const Weights& weights, std::span<const Image> images, const Conversion& conversion, Workers& workers);

void depthwise_conv(const Weights& weights, std::span<const Image> images, const Conversion& conversion,
                    Workers& workers);

void winograd_conv(const Weights& weights, std::span<const Image> images, const Conversion& conversion,
                   Workers& workers);

}  // namespace boxwright::cpu::int8
