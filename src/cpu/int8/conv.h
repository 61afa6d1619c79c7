// Convolution of bytes with int8 weights, over NHWC activations. A linear layer is a 1x1 convolution of one line.
//
// The sums are exact, so they are the same for every algorithm, instruction set and thread count.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "cpu/dense/conv.h"

namespace boxwright::cpu::int8 {

/// The most products in a sum. With more, it might not fit in 32 bits.
constexpr int64_t kMaxDepth = 65536;

/// A byte stands for (byte - zero_point) * scale.
struct Grid {
  float scale = 1;
  int32_t zero_point = 0;
};

/// What a layer's bytes stand for, and what it does to its sums. A residual or an output with no grid is float32.
/// An output with one is rounded to it: halves to even, NaN to byte 0.
struct Conversion {
  Grid input;
  std::optional<Grid> residual;
  std::optional<Grid> output;
  Epilogue epilogue;
};

/// One batch of equal-sized images. No element of the output is one of the input or the residual.
struct Image {
  const uint8_t* input = nullptr;
  void* output = nullptr;
  const void* residual = nullptr;  // All images of a call have one, or none.
  int64_t n = 0;
  int64_t h = 0;
  int64_t w = 0;
  /// Optional [n, output height, output width], for all images of a call or none. Only the marked pixels are sure to
  /// be computed.
  const uint8_t* wanted = nullptr;
  /// The elements from one pixel to the next.
  int64_t input_pitch = 0;
  int64_t output_pitch = 0;
  int64_t residual_pitch = 0;
};

/// The weights, laid out for the active instruction set. They serve every image size and every grid.
struct Weights;

/// `weight` is dense [out, in / groups, kh, kw]. Each output channel's weights are rounded to whole multiples of their
/// largest magnitude over 127.
std::shared_ptr<const Weights> pack_weights(const ConvParams& params, const float* weight, Workers& workers);

enum class Algorithm : uint8_t { direct, winograd };

bool has_winograd(const Weights& weights);

/// Whether the layer has the kernel that takes a vector of channels at a time, in place of a product for each group.
bool runs_depthwise(const ConvParams& params);

/// By a model of the costs at these sizes and wanted pixels.
Algorithm cheapest_algorithm(const Weights& weights, std::span<const Image> images);

/// Those in the products of `algorithm`, without its transforms.
double multiply_adds(const Weights& weights, Algorithm algorithm, std::span<const Image> images);

/// Convolves every entry, as if padded with the zero point. Their pixels are pooled, so pass the levels of a pyramid in
/// one call.
void conv(const Weights& weights, Algorithm algorithm, std::span<const Image> images, const Conversion& conversion,
          Workers& workers);

}  // namespace boxwright::cpu::int8
