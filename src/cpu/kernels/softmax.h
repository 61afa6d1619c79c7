#pragma once

#include <cstdint>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// Of `input` times `scale`, along the rows of [rows, width]. `output` may be `input`.
void softmax(const float* input, float* output, int64_t rows, int64_t width, float scale, Workers& workers);

}  // namespace boxwright::cpu
