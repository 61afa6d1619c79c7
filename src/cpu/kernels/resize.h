#pragma once

#include <optional>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// Output over input, as ATen's upsample ops take them. Without one, the ratio of the sizes is used.
struct ScaleFactors {
  std::optional<double> h;
  std::optional<double> w;
};

/// `exact` picks PyTorch's "nearest-exact" over its "nearest". The elements are floats or bytes.
template <class T>
void resize_nearest(const T* input, T* output, const ImageMapping& sizes, bool exact, const ScaleFactors& scales,
                    Workers& workers);

void resize_bilinear(const float* input, float* output, const ImageMapping& sizes, bool align_corners,
                     const ScaleFactors& scales, Workers& workers);

}  // namespace boxwright::cpu
