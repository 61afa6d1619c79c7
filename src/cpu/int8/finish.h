// From integer sums to a layer's outputs.
#pragma once

#include <cstdint>

#include "cpu/int8/conv.h"

namespace boxwright::cpu::int8 {

/// Before the epilogue, a sum stands for (sum + offsets[channel]) * scales[channel] + biases[channel]. The three arrays
/// go on for a vector past the last channel.
struct Finish {
  const int32_t* offsets = nullptr;
  const float* scales = nullptr;
  const float* biases = nullptr;
  Conversion conversion;
};

/// Where a pixel's first channel goes, and where that of its residual is, if it has one.
struct Target {
  void* output;
  const void* residual;
};

struct SumBlock {
  const int32_t* sums = nullptr;  // Each row is padded to whole vectors.
  int64_t stride = 0;
  const Target* targets = nullptr;
  int64_t rows = 0;
  int64_t first_channel = 0;
  int64_t channels = 0;  // Of one panel, or a few.
};

inline int64_t element_bytes(const std::optional<Grid>& grid) { return grid ? 1 : int64_t{sizeof(float)}; }

/// Fetches the block's outputs and residuals into the cache, ahead of its sums.
void prefetch_targets(const Conversion& conversion, const SumBlock& block);

using FinishKernel = void (*)(const Finish&, const SumBlock&);

/// That of the active instruction set.
FinishKernel finish_kernel();

}  // namespace boxwright::cpu::int8
