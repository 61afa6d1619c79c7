#pragma once

#include <bit>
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

  /// Whether it has a *late part*: all that follows the clamp, done once many results have been stored. An activation
  /// needs the registers that hold the sums, and many vectors at a time to keep the CPU busy.
  bool has_late_part() const { return activation != Activation::none || residual_last; }

  /// By the bits, since a compiler would keep two infinities in registers that the kernels need.
  bool clamps() const {
    return std::bit_cast<uint32_t>(low) != 0xFF800000 || std::bit_cast<uint32_t>(high) != 0x7F800000;
  }
};

}  // namespace boxwright::cpu
