#include "quantization/int8_weight.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "ir/ops/byte_grid.h"

namespace boxwright::quantization {

std::optional<Int8Weight> to_int8(const Tensor& weight, const Tensor& bias, const std::vector<double>& input_means) {
  constexpr float kLargest = 127;
  const int64_t outputs = weight.shape[0];
  const int64_t depth = weight.element_count() / outputs;
  const int64_t inputs = weight.shape[1];
  const int64_t taps = depth / inputs;
  const int64_t outputs_per_group = outputs / (std::ssize(input_means) / inputs);

  Int8Weight result{Tensor::allocate(DType::i8, weight.shape), Tensor::allocate(DType::f32, {outputs}),
                    Tensor::allocate(DType::f32, {outputs})};
  double squares = 0;
  for (int64_t output = 0; output < outputs; ++output) {
    const std::span filter(static_cast<const float*>(weight.data) + output * depth, depth);
    float largest = 0;
    for (const float each : filter) {
      if (!std::isfinite(each)) return std::nullopt;
      largest = std::max(largest, std::abs(each));
    }
    const float scale = largest / kLargest >= ops::ByteGrid::kLeastScale ? largest / kLargest : 0;
    const double* means = input_means.data() + output / outputs_per_group * inputs;
    auto* numbers = static_cast<int8_t*>(result.numbers.data) + output * depth;
    double drift = 0;
    for (int64_t input = 0, i = 0; input < inputs; ++input) {
      for (int64_t tap = 0; tap < taps; ++tap, ++i) {
        const float number = scale > 0 ? std::rint(filter[i] / scale) : 0;
        const double error = double{number} * scale - filter[i];
        numbers[i] = static_cast<int8_t>(number);
        drift += error * means[input];
        result.noise += error * error;
        squares += double{filter[i]} * filter[i];
      }
    }
    const auto corrected = static_cast<float>(static_cast<const float*>(bias.data)[output] - drift);
    if (!std::isfinite(corrected)) return std::nullopt;
    static_cast<float*>(result.scales.data)[output] = scale;
    static_cast<float*>(result.bias.data)[output] = corrected;
  }
  result.noise = squares > 0 ? result.noise / squares : 0;
  return result;
}

}  // namespace boxwright::quantization
