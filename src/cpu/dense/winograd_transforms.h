// The transforms of Winograd's minimal filtering. A tile of outputs is
//
//     output(sum over channels of input(pixels) * weights(kernel))
//
// where the product is taken point by point, and there are fewer points than the direct sum has terms. That is linear
// in the kernel, so the kernel's gradient takes the transposes of two of the transforms:
//
//     weights'(sum over tiles of input(pixels) * output'(gradient))
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace boxwright::cpu {

constexpr int64_t kMaxTilePoints = 81;
constexpr int64_t kMaxTileOutputs = 36;
constexpr int64_t kMaxTilePixels = 196;

/// Where the pixels of one tile go, row by row. Every pointer that it has is valid.
struct TileTargets {
  float* out[kMaxTileOutputs];
  const float* residual[kMaxTileOutputs];
  const float* gate[kMaxTileOutputs];
  bool has_residual;
  bool has_gate;
  const float* bias;
  float low;
  float high;
};

/// Tiles are square. The channels of one point are contiguous, and points are `point_stride` apart.
struct WinogradForm {
  std::string_view name;
  double error;         // The typical rounding error, relative to that of the 4x4 form.
  double contrast;      // The most that a tile's root mean square may be, relative to that of a window in its corner.
  int64_t stride;       // Of the convolution.
  bool folded;          // It works on the folded image and kernel that `kMaxFoldedChannels` describes.
  int64_t taps;         // Along one side of the kernel.
  int64_t outputs;      // Along one side of a tile.
  int64_t side;         // The points along one side, and also the input pixels.
  int64_t weight_side;  // Those with weights of their own. The rest have the same as the last of these.

  /// `channels` is at least one vector. Returns no less than the sum of the pixels' `measure_energies`, but for
  /// rounding. No scale may be above 1.
  float (*transform_input)(const float* const* pixels, const float* scales, int64_t channels, float* points,
                           int64_t point_stride);

  /// Makes the `weight_side` points of one `row` from all taps. Each tap is `count` floats, in whole vectors.
  void (*transform_weights)(const float* taps, int64_t tap_stride, int64_t count, int64_t row, float* points,
                            int64_t point_stride);

  /// `channels` is at least one vector. Returns whether every sum was finite.
  bool (*transform_output)(const float* points, int64_t point_stride, int64_t channels, const TileTargets& targets);

  /// The transpose of `transform_output`. It writes whole vectors, padded with zeros.
  void (*transform_gradient)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);

  /// The transpose of `transform_weights`, for all rows. It reads and writes whole vectors.
  void (*transform_sums)(const float* points, int64_t point_stride, int64_t count, float* taps, int64_t tap_stride);

  int64_t points() const { return side * side; }
  int64_t weight_points() const { return weight_side * weight_side; }
};

/// Those of the active instruction set.
std::span<const WinogradForm> winograd_forms();

/// For each pixel, the sum over its channels of (scale * value)². In float64 that neither overflows nor underflows.
void measure_energies(std::span<const float* const> pixels, const float* scales, int64_t channels, double* energies);

}  // namespace boxwright::cpu
