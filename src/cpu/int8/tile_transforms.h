// Winograd's F(4x4, 3x3) in integers, with no rounding at all.
//
// The weights' transform is scaled by 24 along each axis, which makes it whole, and both transformed factors then fit
// in int16. So the result is 576 = 9 * 64 times the sum, modulo 2^32. Multiplying by the inverse of 9 leaves 64 times
// the sum, which gives the sum itself if that is below 2^25 in magnitude.
#pragma once

#include <array>
#include <cstdint>

namespace boxwright::cpu::int8 {

constexpr int64_t kTileSide = 4;
constexpr int64_t kPatchSide = 6;  // Of a tile's inputs.
constexpr int64_t kTilePixels = kTileSide * kTileSide;
constexpr int64_t kPositions = kPatchSide * kPatchSide;
constexpr int64_t kTileTaps = 9;

/// The sums are those of bytes less this, which halves their range.
constexpr int32_t kTileCentre = 128;

/// Deeper layers are summed in parts of so many channels at most.
constexpr int64_t kMostTileChannels = 224;
static_assert(kMostTileChannels * kTileTaps * kTileCentre * INT8_MAX < 1 << 25);

constexpr int64_t kLeastTileChannels = 8;

struct TileTransforms {
  /// From a patch of bytes to pairs of int16 at to[position * position_stride + channel / 2].
  void (*input)(const uint8_t* patch, int64_t line_pitch, int64_t pixel_pitch, int64_t channels, int32_t* to,
                int64_t position_stride);

  /// For each row of positions, from [depth, tap, width, 2] to panels of pairs, [position in the row, depth, width].
  using WeightRow = void (*)(const int8_t* from, int64_t depth, int64_t width, int32_t* to, int64_t position_stride);
  std::array<WeightRow, kPatchSide> weights;

  /// From products[position * position_stride + tile * width + column] to sums[tile, pixel, column].
  void (*output)(const int32_t* products, int64_t position_stride, int64_t tiles, int64_t width, int32_t* sums,
                 bool accumulate);
};

/// Those of the active instruction set.
const TileTransforms& tile_transforms();

}  // namespace boxwright::cpu::int8
