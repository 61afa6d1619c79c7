#pragma once

#include <cstdint>
#include <optional>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// Ceil mode needs no flag: it follows from the output's size.
struct PoolWindow {
  Plane kernel{1, 1};
  Plane stride{1, 1};
  Plane padding;
};

/// NaN wins, and padding never does.
void max_pool(const float* input, float* output, const ImageMapping& sizes, const PoolWindow& window, Plane dilation,
              Workers& workers);

/// Gives each element of `output_gradient` to the input that won its window: the last NaN, or else the first maximum.
void max_pool_gradient(const float* input, const float* output_gradient, float* input_gradient,
                       const ImageMapping& sizes, const PoolWindow& window, Plane dilation, Workers& workers);

void avg_pool(const float* input, float* output, const ImageMapping& sizes, const PoolWindow& window,
              bool count_include_pad, std::optional<int64_t> divisor_override, Workers& workers);

void adaptive_avg_pool(const float* input, float* output, const ImageMapping& sizes, Workers& workers);

}  // namespace boxwright::cpu
