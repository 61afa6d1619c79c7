#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/loaded_model.h"
#include "quantization/int8_weight.h"
#include "quantization/layer_map.h"
#include "quantization/statistics.h"

namespace boxwright::quantization {

/// A convolution or a linear layer that could run in int8, at all the places where its weight is used.
struct LayerReport {
  std::string name;  // Its weight's.
  std::string origin;
  double multiply_adds = 0;  // In all the calls that were observed, with no pixel skipped.
  bool is_last = false;      // What it gives is a prediction, and not features.
  /// It ran, on inputs that were finite and not all zero, and its weights are finite. Others are left in float.
  bool can_be_int8 = false;
  double noise = 0;  // The squared error of rounding over the sum of squares: its input's, plus its weight's.
};

/// Makes int8 models of a float one, from what it has seen that one compute. Threads may share it.
class Quantizer {
 public:
  /// A file that is in int8 already is an Error of kind `input`.
  explicit Quantizer(const std::string& path);

  /// The float model, whose calls calibrate the layers. It must not outlive this.
  LoadedModel observing(Device& device, const Thresholds& thresholds);

  std::vector<LayerReport> layers(Device& device);

  /// The model with these of `layers()` in int8. It shares packed weights with earlier ones that are still alive.
  LoadedModel model(const Ints& chosen, Device& device, const Thresholds& thresholds);

  /// Saves that model, with further properties.
  void write(const std::string& path, const Ints& chosen, const std::map<std::string, std::string>& properties,
             Device& device);

 private:
  void observe(int64_t site, const Tensor& x);
  /// Brings the ranges, the int8 weights and the reports up to date with what has been observed.
  void calibrate(Device& device);
  void calibrate_layer(int64_t index, Device& device);
  OpenModel with_int8(const Ints& chosen, Device& device);

  const OpenModel float_model_;
  const LayerMap map_;

  std::mutex mutex_;
  std::vector<LayerReport> reports_;
  std::vector<std::optional<Int8Weight>> weights_;
  std::vector<Statistics> statistics_;  // By site, as the next is.
  std::vector<Range> ranges_;
  uint64_t observations_ = 0;
  uint64_t calibrated_after_ = 0;
  ConstantCache cache_;
};

}  // namespace boxwright::quantization
