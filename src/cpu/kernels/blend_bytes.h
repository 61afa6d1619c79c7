// The kernel of `ops::BlendBytes`, which says what it computes.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// For each new row or column: the first old one, and the weight of the one after it.
struct BlendTaps {
  std::span<const int32_t> places;
  const int32_t* weights = nullptr;
};

/// `x` holds so many `planes` of `size`, which is not empty.
void blend_bytes(const uint8_t* x, int64_t planes, Plane size, BlendTaps rows, BlendTaps columns, uint8_t* out,
                 Workers& workers);

}  // namespace boxwright::cpu
