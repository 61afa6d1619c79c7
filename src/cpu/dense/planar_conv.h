// A network's first convolution, on an image that lies plane by plane. Each task interleaves and pads the few rows that
// it reads, so no channels-last copy of the image is ever stored.
#pragma once

#include "cpu/dense/conv.h"

namespace boxwright::cpu {

constexpr int64_t kMostPlanes = 4;
constexpr int64_t kByteLevels = 256;

struct PlanarImage {
  const void* planes = nullptr;   // [n, in_channels, h, w], of floats, or of bytes if there are `levels`.
  const float* levels = nullptr;  // [in_channels, kByteLevels]
  int64_t n = 0;
  Plane size;
  Plane padding;  // On each side.
  float* output = nullptr;
};

/// `packed` has one group, at most `kMostPlanes` input channels, and no padding of its own. The result is that of
/// direct convolution.
void planar_conv(const PackedConv& packed, const PlanarImage& image, const Epilogue& epilogue, Workers& workers);

}  // namespace boxwright::cpu
