// Moves Winograd tiles between the images and their points.
#pragma once

#include <cstddef>
#include <span>

#include "cpu/dense/packed_conv.h"
#include "cpu/dense/winograd_locality.h"
#include "cpu/dense/winograd_transforms.h"

namespace boxwright::cpu {

/// One matrix for each point, with a row for each tile.
struct PointMatrices {
  PointMatrices(int64_t tiles, int64_t channels)
      : row_stride(odd_lines(channels)), point_stride(odd_lines(tiles * row_stride)) {}

  /// The part that starts there.
  PointMatrices from(int64_t point, int64_t tile, int64_t channel) const {
    PointMatrices part = *this;
    part.data += point * point_stride + tile * row_stride + channel;
    return part;
  }

  float* data = nullptr;
  int64_t row_stride;
  int64_t point_stride;
};

class WinogradTiles {
 public:
  WinogradTiles(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
                const Epilogue& epilogue);

  int64_t count() const { return grid_.count(); }

  /// The room that `read` needs in each row.
  int64_t input_row_floats() const;

  /// Transforms the input of `tiles` into the first rows of `points`, and notes what `write` must repair in each.
  void read(Range tiles, const PointMatrices& points, TileRepairs* repairs) const;

  /// The scratch memory that `write` needs.
  int64_t scratch_floats(int64_t columns) const;

  /// Turns the products for output channels `columns` into outputs.
  ///
  /// The transforms smear a NaN or an infinity over its tile, so such a tile is computed again, directly.
  void write(Range tiles, Range columns, const PointMatrices& products, const TileRepairs* repairs,
             float* scratch) const;

 private:
  /// The pixels of a tile that lie inside the output.
  struct Outputs {
    int64_t rows;
    int64_t columns;
    int64_t first;  // Its number among all pixels of the batch.
    int64_t width;  // Of the whole output.

    int64_t pixel(int64_t y, int64_t x) const { return first + y * width + x; }
  };

  TileInput input_of(const CellRun& tile) const;
  TileRepairs read_tile(const CellRun& tile, const PointMatrices& points) const;
  /// Pixels that are not among `only`, if given, count as zero. Returns a bound on the energy of the others.
  float transform(const TileInput& tile, const PixelSet* only, const PointMatrices& points) const;
  float transform_folded(const TileInput& tile, const PixelSet* only, const PointMatrices& points) const;
  Outputs outputs_of(const CellRun& tile) const;
  bool write_fused(const CellRun& tile, Range columns, const float* products, int64_t point_stride,
                   float* scratch) const;
  bool write_in_two_steps(const CellRun& tile, Range columns, const float* products, int64_t point_stride,
                          float* scratch) const;
  void finish_output(const ConvImage& image, int64_t pixel, Range columns, const float* sums) const;
  void write_blanks(const CellRun& tile, OutputSet blanks, Range columns) const;
  /// Returns the tile's other outputs.
  OutputSet write_evident_nans(const CellRun& tile, Range columns) const;

  const PackedConv& packed_;
  const ConvParams& params_;
  const StripKernels& kernels_;
  const WinogradForm& form_;
  const Epilogue& epilogue_;
  const float* zeros_;
  Plane reach_;  // How far the first output's window starts before the input.
  CellGrid grid_;
  TileWindows windows_;
};

}  // namespace boxwright::cpu
