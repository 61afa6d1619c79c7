// Depthwise kernels that slide along a row of the image, and so load each input once for all the taps that read it.
#pragma once

#include "cpu/dense/conv.h"
#include "cpu/dense/strip_kernels.h"

namespace boxwright::cpu {

/// Computes a block of at least `kStripRows` neighbours in a row, with the bits of `StripKernels::depthwise`. A segment
/// is a row of the window, and its part of `sources` holds the `sliding_inputs` pixels that the block reads from it.
using SlidingKernel = void (*)(const StripProduct& product);

inline int64_t sliding_inputs(int64_t pixels, int64_t taps, int64_t stride) { return (pixels - 1) * stride + taps; }

/// That of the active instruction set, or null if it has none for this layer.
SlidingKernel sliding_kernel(const ConvParams& params);

}  // namespace boxwright::cpu
