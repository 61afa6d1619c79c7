#pragma once

#include <cstdint>
#include <limits>

namespace boxwright::cpu {

enum class Activation : uint8_t { none, hard_swish, silu, gelu };

/// What a dense kernel does to each sum before it stores it:
///
///     out = activation(clamp(sum + bias[channel] + residual[same element as out], low, high))
///
/// With `residual_last`, the residual is added to that instead.
/// NaN passes through the clamp, as in torch.relu. The residual is given beside the output, whose shape it has.
/// So is a convolution's gate, which comes last: out = gate <= 0 ? 0 : out, as in the gradient of a ReLU.
struct Epilogue {
  const float* bias = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Activation activation = Activation::none;
  bool residual_last = false;

  bool clamps() const {
    return low != -std::numeric_limits<float>::infinity() || high != std::numeric_limits<float>::infinity();
  }
};

}  // namespace boxwright::cpu
