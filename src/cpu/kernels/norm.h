#pragma once

#include <cstdint>
#include <limits>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// The last step of a norm. Either pointer may be null.
struct NormAffine {
  const float* weight = nullptr;
  const float* bias = nullptr;
};

struct GroupNorm {
  int64_t batch = 0;
  int64_t pixels = 0;
  int64_t channels = 0;
  int64_t groups = 1;
  double epsilon = 1e-5;
  float low = -std::numeric_limits<float>::infinity();  // The result is clamped to [low, high]; NaN stays NaN.
  float high = std::numeric_limits<float>::infinity();
};

/// On [batch, pixels, channels]. `output` may be `input`.
void group_norm(const float* input, float* output, const GroupNorm& norm, const NormAffine& affine, Workers& workers);

/// On [rows, width]. `output` may be `input`.
void layer_norm(const float* input, float* output, int64_t rows, int64_t width, double epsilon,
                const NormAffine& affine, Workers& workers);

}  // namespace boxwright::cpu
