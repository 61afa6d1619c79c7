// Convolution as a matrix product whose rows point into the input, so that no window is copied.
#pragma once

#include <cstddef>
#include <span>

#include "cpu/dense/packed_conv.h"

namespace boxwright::cpu {

void direct_conv(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue,
                 Workers& workers);

/// Blocks of at `most` pixels are best cut at multiples of this: whole rows of the image, for a sliding kernel.
int64_t pixels_kept_together(const PackedConv& packed, std::span<const ConvImage> images, int64_t most);

/// The most floats of the input that are read through one pointer.
int64_t longest_segment(const PackedConv& packed);

/// The scratch memory that `convolve_pixels` needs.
int64_t pixel_scratch_bytes(const PackedConv& packed, const ConvPhase& phase, int64_t pixels);

/// Computes `columns` of `groups` for any set of pixels of one phase. A depthwise layer counts as one group.
void convolve_pixels(const PackedConv& packed, const ConvPhase& phase, std::span<const CellRun> pixels, Range groups,
                     Range columns, const Epilogue& epilogue, std::byte* scratch);

}  // namespace boxwright::cpu
