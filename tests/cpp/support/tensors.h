#pragma once

#include <algorithm>
#include <vector>

#include "runtime/tensor.h"

namespace boxwright::testing {

using Floats = std::vector<float>;

inline Tensor tensor_of(const Ints& shape, const Floats& values) {
  Tensor tensor = Tensor::allocate(DType::f32, shape);
  std::ranges::copy(values, static_cast<float*>(tensor.data));
  return tensor;
}

inline Tensor vector_of(const Floats& values) { return tensor_of({std::ssize(values)}, values); }

inline Floats floats_of(const Tensor& tensor) {
  return {static_cast<float*>(tensor.data), static_cast<float*>(tensor.data) + tensor.element_count()};
}

}  // namespace boxwright::testing
