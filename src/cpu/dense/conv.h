// Two-dimensional float32 convolution over dense NHWC activations.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "cpu/dense/epilogue.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// The geometry along the height or the width.
struct ConvAxis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;  // On each side.
  int64_t dilation = 1;
  int64_t output_padding = 0;  // Transposed only.

  bool operator==(const ConvAxis&) const = default;
};

struct ConvParams {
  int64_t in_channels = 0;  // Over all groups, like `out_channels`.
  int64_t out_channels = 0;
  ConvAxis y;
  ConvAxis x;
  int64_t groups = 1;
  bool transposed = false;

  /// PyTorch's output size, or 0 where it would have none.
  int64_t output_height(int64_t h) const;
  int64_t output_width(int64_t w) const;
};

/// One batch of equal-sized images. The output overlaps neither the input nor the residual.
struct ConvImage {
  const float* input = nullptr;     // [n, h, w, in_channels]
  float* output = nullptr;          // [n, output_height(h), output_width(w), out_channels]
  const float* residual = nullptr;  // Optional, shaped like the output.
  int64_t n = 0;
  int64_t h = 0;
  int64_t w = 0;
};

/// A copy of the weights, laid out for the active instruction set. It serves every image size, and calls on several
/// threads may share it.
struct PackedConv;

/// `weight` is dense [out, in / groups, kh, kw], or [in, out / groups, kh, kw] when transposed.
std::shared_ptr<const PackedConv> pack_conv(const ConvParams& params, const float* weight, Workers& workers);

int64_t packed_bytes(const PackedConv& packed);

/// Convolves every entry. Their tiles are pooled, so pass the levels of a pyramid in one call.
void conv(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue, Workers& workers);

/// The name of the algorithm that `conv` uses at these sizes. The entries' pointers are not looked at.
std::string_view conv_algorithm(const PackedConv& packed, std::span<const ConvImage> images);

}  // namespace boxwright::cpu
