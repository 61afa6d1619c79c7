// Keeps Winograd convolution as local as the direct one.
//
// The transforms spread a tile's rounding error over all its outputs, and its size follows the *energy* of the whole
// tile: the sum of the squares of its inputs, each scaled by how much the weights make of its channel. So a tile may
// supply only those outputs whose own window holds a fair share of that energy.
// docs/reference/numerics.md has the bound.
#pragma once

#include <bit>
#include <bitset>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/dense/packed_conv.h"
#include "cpu/dense/winograd_transforms.h"

namespace boxwright::cpu {

/// For each input channel, its largest weight relative to the largest of the same output channel. The rows of `taps`
/// run over [tap][input channel].
std::vector<float> channel_scales(const Panels& taps, int64_t channels, Workers& workers);

/// Some of a tile's outputs: a byte for each row, and in it a bit for each column.
using OutputSet = uint64_t;

constexpr OutputSet output_at(int64_t y, int64_t x) { return OutputSet{1} << (8 * y + x); }

constexpr OutputSet outputs_in(Range rows, Range columns) {
  constexpr OutputSet kFirstColumn = 0x0101010101010101;
  return (kFirstColumn & (output_at(rows.end, 0) - output_at(rows.begin, 0))) *
         (output_at(0, columns.end) - output_at(0, columns.begin));
}

/// Calls visit(y, x) for each.
template <class Visit>
void for_each_output(OutputSet outputs, const Visit& visit) {
  for (; outputs != 0; outputs &= outputs - 1) visit(std::countr_zero(outputs) / 8, std::countr_zero(outputs) % 8);
}

/// Some of a tile's input pixels, row by row.
using PixelSet = std::bitset<kMaxTilePixels>;

/// The outputs that a tile cannot supply.
struct TileRepairs {
  OutputSet blank = 0;   // Their windows have no energy, so their sums are zero.
  OutputSet direct = 0;  // Their windows are too unlike the others.
};

/// The input of one tile.
struct TileInput {
  const float* image;
  Plane size;
  Plane corner;      // May lie outside the image.
  Plane outputs;     // The rows and columns of them that lie inside the result.
  OutputSet wanted;  // Among those.
  int64_t pitch;
};

/// Relates the windows of a layer's outputs to its tiles.
class TileWindows {
 public:
  TileWindows(const PackedConv& packed, const WinogradForm& form);

  /// The pixels along one side of a tile.
  int64_t span() const { return span_; }

  PixelSet read_by(OutputSet outputs) const;

  /// Points at the tile's pixels, or at zeros for those that are outside the image or not among `only`, if given.
  void point_at(const TileInput& tile, const PixelSet* only, const float** pixels) const;

  bool is_zero(const TileInput& tile) const;

  /// True if a few pixels, of which each window holds one, already show that a tile of at most `energy` can supply all
  /// its outputs. That settles nearly every tile of a real network.
  bool is_plainly_even(const TileInput& tile, double energy) const;

  struct Plan {
    TileRepairs repairs;
    bool narrowed =
        false;  // The tile must be transformed again, from just the windows of the outputs that it supplies.
  };

  /// Lets the tile, as transformed from the pixels in `only`, supply as many outputs as it can.
  Plan plan(const TileInput& tile, const PixelSet* only) const;

 private:
  struct Window {
    double energy;
    double most_in_tile;  // The most energy that a tile may have and still supply this output.
    int y;
    int x;
  };

  template <class Visit>
  void for_each_pixel(int64_t y, int64_t x, const Visit& visit) const;
  double most_ratio(int64_t y, int64_t x) const;
  OutputSet largest_even_band(std::span<Window> windows, std::span<double> energies) const;

  const float* scales_;
  const float* zeros_;
  const WinogradForm& form_;
  bool transposed_;
  int64_t channels_;
  int64_t kernel_;
  int64_t stride_;
  int64_t span_;
  PixelSet first_window_;
};

/// Points `pixels` at the `side` x `side` pixels of one image from `corner` on, and at `zeros` for those outside it.
inline void point_at_square(const float* image, Plane size, int64_t pitch, Plane corner, int64_t side,
                            const float* zeros, const float** pixels) {
  if (corner.h >= 0 && corner.w >= 0 && corner.h + side <= size.h && corner.w + side <= size.w) {
    for (int64_t y = corner.h; y < corner.h + side; ++y) {
      const float* line = image + (y * size.w + corner.w) * pitch;
      for (int64_t x = 0; x < side; ++x) *pixels++ = line + x * pitch;
    }
    return;
  }
  for (int64_t y = corner.h; y < corner.h + side; ++y) {
    for (int64_t x = corner.w; x < corner.w + side; ++x) {
      *pixels++ = inside(y, size.h) && inside(x, size.w) ? image + (y * size.w + x) * pitch : zeros;
    }
  }
}

}  // namespace boxwright::cpu
