// Moves Winograd tiles between the images and their points.
#pragma once

#include <cstddef>
#include <span>

#include "cpu/dense/packed_conv.h"
#include "cpu/dense/winograd_transforms.h"

namespace boxwright::cpu {

/// One matrix for each point, with a row for each tile.
struct PointMatrices {
  /// The strides are padded, or the rows and the points would fall into the same few cache sets.
  PointMatrices(int64_t tiles, int64_t channels);

  float* row(int64_t point, int64_t tile) const { return data + point * point_stride + tile * row_stride; }

  float* data = nullptr;
  int64_t row_stride;
  int64_t point_stride;
};

class WinogradTiles {
 public:
  WinogradTiles(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
                const Epilogue& epilogue);

  int64_t count() const { return grid_.count(); }

  /// Transforms the input of `tiles` into the rows of `points` from `first_row` on.
  void read(Range tiles, const PointMatrices& points, int64_t first_row) const;

  /// The scratch memory that `write` needs.
  int64_t scratch_floats(int64_t columns) const;

  /// Turns the products for output channels `columns` into outputs.
  ///
  /// The transforms smear a NaN or an infinity over its tile, so such a tile is computed again, directly.
  void write(Range tiles, Range columns, const PointMatrices& products, int64_t first_row, float* scratch) const;

 private:
  /// The pixels of a tile that lie inside the output.
  struct Outputs {
    int64_t rows;
    int64_t columns;
    int64_t first;  // The offset of the first pixel.
    int64_t row_stride;
  };

  Outputs outputs_of(const Cell& tile) const;
  bool write_fused(const Cell& tile, Range columns, const float* products, int64_t point_stride, float* scratch) const;
  bool write_in_two_steps(const Cell& tile, Range columns, const float* products, int64_t point_stride,
                          float* scratch) const;
  void write_directly(const Cell& tile, Range columns, float* scratch) const;

  const PackedConv& packed_;
  const ConvParams& params_;
  const StripKernels& kernels_;
  const WinogradForm& form_;
  const Epilogue& epilogue_;
  const float* zeros_;
  CellGrid grid_;
};

}  // namespace boxwright::cpu
