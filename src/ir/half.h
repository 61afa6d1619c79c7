#pragma once

#include "ir/dtype.h"
#include "ir/half_bits.h"

namespace boxwright {

constexpr bool is_half(DType type) { return type == DType::f16 || type == DType::bf16; }

/// The nearest value that the half type `type` holds.
constexpr float rounded_to(DType type, float value) {
  return type == DType::f16 ? from_float16(to_float16(value)) : from_bfloat16(to_bfloat16(value));
}

}  // namespace boxwright
