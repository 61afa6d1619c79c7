// Winograd's algorithm for 4x4 outputs of a 3x3 kernel, in integers and with no rounding at all.
//
// The weights' transform is scaled to make it whole, and both transformed factors then fit in int16. At stride 1 the
// result is 576 = 9 * 64 times the sum, modulo 2^32. Multiplying by the inverse of 9 leaves 64 times the sum, which
// gives the sum itself if that is below 2^25 in magnitude. At stride 2 the factor is 9 * 4.
#pragma once

#include <array>
#include <cstdint>

namespace boxwright::cpu::int8 {

constexpr int64_t kTileSide = 4;
constexpr int64_t kTilePixels = kTileSide * kTileSide;
constexpr int64_t kTileTaps = 9;

/// Of the transformed weights. Positions of a patch beyond the last use that one's weights too.
constexpr int64_t kWeightSide = 6;

/// Deeper layers are summed in parts of so many channels at most.
constexpr int64_t kMostTileChannels = 224;
constexpr int64_t kLeastTileChannels = 8;

struct TileTransforms {
  int64_t patch_side;  // Of a tile's inputs.
  int32_t centre;      // The sums are those of the bytes less this.

  /// From a patch of bytes to pairs of int16 at to[position * position_stride + channel / 2].
  void (*input)(const uint8_t* patch, int64_t line_pitch, int64_t pixel_pitch, int64_t channels, int32_t* to,
                int64_t position_stride);

  /// For each row of positions, from [depth, tap, width, 2] to panels of pairs, [position in the row, depth, width].
  using WeightRow = void (*)(const int8_t* from, int64_t depth, int64_t width, int32_t* to, int64_t position_stride);
  std::array<WeightRow, kWeightSide> weights;

  /// From products[position * position_stride + tile * width + column] to sums[tile, pixel, column].
  void (*output)(const int32_t* products, int64_t position_stride, int64_t tiles, int64_t width, int32_t* sums,
                 bool accumulate);

  int64_t positions() const { return patch_side * patch_side; }
};

/// Those of the active instruction set, for a stride of 1 or 2.
const TileTransforms& tile_transforms(int64_t stride);

}  // namespace boxwright::cpu::int8
