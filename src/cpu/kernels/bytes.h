// What happens to activations between int8 layers.
#pragma once

#include <cstdint>

#include "cpu/kernels/pool.h"

namespace boxwright::cpu {

/// A byte stands for (byte - zero_point) * scale.
struct ByteScale {
  float scale = 1;
  int zero_point = 0;
};

/// The nearest bytes. Halves go to the even neighbour, and NaN to 0.
void quantize(const float* input, uint8_t* output, int64_t count, ByteScale grid, Workers& workers);

void dequantize(const uint8_t* input, float* output, int64_t count, ByteScale grid, Workers& workers);

/// Both of those at once.
void round_to_grid(const float* input, float* output, int64_t count, ByteScale grid, Workers& workers);

void max_pool(const uint8_t* input, uint8_t* output, const ImageMapping& sizes, const PoolWindow& window,
              Plane dilation, Workers& workers);

}  // namespace boxwright::cpu
