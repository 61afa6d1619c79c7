// Two-dimensional float32 convolution over NHWC activations.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cpu/dense/epilogue.h"
#include "cpu/kernels/images.h"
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

struct ConvImage;

/// The floats from one pixel to the next, which are more than its channels if the tensor is a slice of a wider one.
struct Pitches {
  int64_t input = 0;
  int64_t output = 0;
  int64_t residual = 0;
};

struct ConvParams {
  int64_t in_channels = 0;  // Over all groups, like `out_channels`.
  int64_t out_channels = 0;
  ConvAxis y;
  ConvAxis x;
  int64_t groups = 1;
  bool transposed = false;
  bool bfloat16 = false;            // Allows the factors of the products to be rounded to that type. Sums stay float32.
  double most_rounding = HUGE_VAL;  // Rules out the Winograd forms whose `error` is greater.

  /// PyTorch's output size, or 0 where it would have none.
  int64_t output_height(int64_t h) const;
  int64_t output_width(int64_t w) const;
  Plane output_size(const ConvImage& image) const;
  /// With the channels in the place of each that is 0.
  Pitches pitches(const ConvImage& image) const;
};

/// An input with fewer channels must be dense, since several of its pixels are read as one.
constexpr int64_t kFewestPitchedChannels = 16;

/// One batch of equal-sized images. The output shares no element with the input or the residual. If that comes last in
/// the epilogue, all images of a call have one, or none.
struct ConvImage {
  const float* input = nullptr;     // [n, h, w, in_channels]
  float* output = nullptr;          // [n, output height, output width, out_channels]
  const float* residual = nullptr;  // Optional, shaped like the output.
  int64_t n = 0;
  int64_t h = 0;
  int64_t w = 0;
  /// Optional [n, output height, output width]. Only the marked pixels are sure to be computed, and at stride 1, inputs
  /// that they do not read may hold anything.
  const uint8_t* wanted = nullptr;
  /// Of the output, if not PyTorch's. The input is zero outside its edges, so any size has a meaning.
  std::optional<Plane> size;
  /// Optional, shaped like the output, which is zero wherever this is at most zero. All images of a call have one, or
  /// none.
  const float* gate = nullptr;
  /// Each is 0 where the tensor is dense. All are in a transposed convolution.
  Pitches pitches;
  /// The pixel at which `output` starts. Only a chain sets it.
  int64_t first_output = 0;
};

inline Pitches ConvParams::pitches(const ConvImage& image) const {
  const auto [input, output, residual] = image.pitches;
  return {input != 0 ? input : in_channels, output != 0 ? output : out_channels,
          residual != 0 ? residual : out_channels};
}

/// A copy of the weights, laid out for the active instruction set. It serves every image size, and calls on several
/// threads may share it.
struct PackedConv;

/// `weight` is dense [out, in / groups, kh, kw], or [in, out / groups, kh, kw] when transposed. The copy is made
/// in `room` if that holds `packed_floats`, and otherwise in memory of its own.
std::shared_ptr<const PackedConv> pack_conv(const ConvParams& params, const float* weight, Workers& workers,
                                            std::span<float> room = {});

int64_t packed_floats(const ConvParams& params);

int64_t packed_bytes(const PackedConv& packed);

struct WinogradForm;

struct ConvAlgorithm {
  std::string_view name;
  const WinogradForm* form = nullptr;  // Null for direct convolution.
  bool bfloat16 = false;               // Whether it rounds the factors.
};

/// The cheapest algorithm at these sizes and wanted pixels, by a model that knows neither timings nor the thread
/// count. The entries' other pointers are not looked at.
ConvAlgorithm cheapest_algorithm(const PackedConv& packed, std::span<const ConvImage> images);

/// Every algorithm that can compute the layer.
std::vector<ConvAlgorithm> all_algorithms(const PackedConv& packed);

/// The multiply-adds in the products of `algorithm`, without its transforms.
double multiply_adds(const PackedConv& packed, ConvAlgorithm algorithm, std::span<const ConvImage> images);

/// Convolves every entry. Their tiles are pooled, so pass the levels of a pyramid in one call.
void conv(const PackedConv& packed, ConvAlgorithm algorithm, std::span<const ConvImage> images,
          const Epilogue& epilogue, Workers& workers);

inline void conv(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue,
                 Workers& workers) {
  conv(packed, cheapest_algorithm(packed, images), images, epilogue, workers);
}

struct ChainLink {
  const PackedConv* packed = nullptr;
  ConvImage image;
  Epilogue epilogue;
  /// Only later links read its output. A thread then keeps all its blocks in one place there, which stays in its cache.
  bool is_transient = false;
};

/// Takes each block of pixels through all the links while it is in the cache, with the results of direct convolution.
/// The first link is any forward convolution. The others are 1x1, and read earlier links' outputs at the same pixel.
void conv_chain(std::span<const ChainLink> links, Workers& workers);

}  // namespace boxwright::cpu
