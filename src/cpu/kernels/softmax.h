#pragma once

#include <cstdint>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// Along the rows of [rows, width]. `output` may be `input`.
void softmax(const float* input, float* output, int64_t rows, int64_t width, Workers& workers);

}  // namespace boxwright::cpu
