// Gradients are often zero on nearly all pixels, since a loss reads only a sample of them. This finds the rest.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/dense/conv.h"

namespace boxwright::cpu {

/// Whether any of the values is not zero. It looks no further than a cache line if that tells.
bool is_nonzero(const float* values, int64_t count);

/// For each of some images, a byte for each pixel.
using PixelMasks = std::vector<std::vector<uint8_t>>;

/// Marks the pixels of each image that have a channel other than zero. If a sample says that most of them do, nothing
/// more is read, and there are no masks.
PixelMasks find_nonzero_pixels(std::span<const std::span<const float>> images, int64_t channels, Workers& workers);

/// Marks the outputs of a transposed convolution that a nonzero input reaches, unless its inputs are mostly nonzero.
PixelMasks find_reached_outputs(const ConvParams& params, std::span<const ConvImage> images, Workers& workers);

/// Writes the outputs that are not wanted as if their sums were zero. Call it after the convolution, whose tiles leave
/// rounding errors around the wanted pixels.
void finish_unwanted(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue,
                     Workers& workers);

}  // namespace boxwright::cpu
