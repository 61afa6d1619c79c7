// Pooling makes an output pixel from a list of input pixels, channel by channel.
#pragma once

#include <cstdint>
#include <span>

namespace boxwright::cpu {

struct Tap {
  const float* pixel;
  float weight;
};

struct TapKernels {
  /// output = Σ weight · pixel / divisor
  void (*weighted_mean)(std::span<const Tap> taps, float divisor, float* output, int64_t channels);

  /// NaN wins, and no taps give -infinity. The weights are ignored.
  void (*maximum)(std::span<const Tap> taps, float* output, int64_t channels);
};

/// Those of the active instruction set.
TapKernels tap_kernels();

}  // namespace boxwright::cpu
