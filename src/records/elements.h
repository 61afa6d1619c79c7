// Tensors of any dtype, element by element.
#pragma once

#include <fp16/fp16.h>

#include <bit>
#include <cmath>
#include <cstdint>

#include "boxwright/boxwright.hpp"

namespace boxwright::records {

struct BFloat16 {
  /// For the values of pixels, which are zero or normal.
  static BFloat16 nearest(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    return {static_cast<uint16_t>((wide + 0x7fff + (wide >> 16 & 1)) >> 16)};
  }

  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

struct Float16 {
  static Float16 nearest(float value) { return {fp16_ieee_from_fp32_value(value)}; }

  operator float() const { return fp16_ieee_to_fp32_value(bits); }

  uint16_t bits;
};

/// visit(pointer to the elements).
template <class Visit>
auto with_elements(const Tensor& tensor, const Visit& visit) {
  switch (tensor.dtype()) {
    case BOXWRIGHT_BOOL:
      return visit(tensor.data<bool>());
    case BOXWRIGHT_UINT8:
      return visit(tensor.data<uint8_t>());
    case BOXWRIGHT_INT8:
      return visit(tensor.data<int8_t>());
    case BOXWRIGHT_INT16:
      return visit(tensor.data<int16_t>());
    case BOXWRIGHT_INT32:
      return visit(tensor.data<int32_t>());
    case BOXWRIGHT_INT64:
      return visit(tensor.data<int64_t>());
    case BOXWRIGHT_FLOAT16:
      return visit(static_cast<const Float16*>(tensor.bytes()));
    case BOXWRIGHT_BFLOAT16:
      return visit(static_cast<const BFloat16*>(tensor.bytes()));
    case BOXWRIGHT_FLOAT32:
      return visit(tensor.data<float>());
    default:
      return visit(tensor.data<double>());
  }
}

inline double element(const Tensor& tensor, int64_t index) {
  return with_elements(tensor, [&](const auto* data) { return static_cast<double>(data[index]); });
}

/// The product of the sizes from `first_axis` on.
inline int64_t element_count(const Tensor& tensor, size_t first_axis = 0) {
  int64_t count = 1;
  for (size_t axis = first_axis; axis < tensor.shape().size(); ++axis) count *= tensor.shape()[axis];
  return count;
}

}  // namespace boxwright::records
