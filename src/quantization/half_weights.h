#pragma once

#include "api/open_model.h"

namespace boxwright::quantization {

/// `model` with the float32 weights of its convolutions and linear layers stored as float16. It still computes in
/// float32. A weight with an output channel that is too large or too small for float16 gets a scale for each channel.
/// Whatever is used in any other way, such as anchors, biases and a norm's statistics, stays as it is.
OpenModel with_half_weights(const OpenModel& model);

}  // namespace boxwright::quantization
