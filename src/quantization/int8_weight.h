#pragma once

#include <optional>
#include <vector>

#include "runtime/tensor.h"

namespace boxwright::quantization {

/// A layer's weight as whole numbers from -127 to 127, and a scale for each output channel.
struct Int8Weight {
  Tensor numbers;
  Tensor scales;
  Tensor bias;
  double noise = 0;  // The squared error of rounding, over the sum of squares.
};

/// `weight` is dense [outputs, inputs / groups, taps...]. The bias changes to make up for what rounding the weight adds
/// to the result on average, given the mean of each input channel. Nothing if a weight or a bias is not finite.
std::optional<Int8Weight> to_int8(const Tensor& weight, const Tensor& bias, const std::vector<double>& input_means);

}  // namespace boxwright::quantization
