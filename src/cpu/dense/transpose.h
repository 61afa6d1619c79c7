#pragma once

#include <cstdint>
#include <span>

namespace boxwright::cpu {

/// rows[i][j] = from[j * stride + i] for each j below `columns`, and zero from there up to `width`.
void transpose(const float* from, int64_t stride, int64_t columns, int64_t width, std::span<float* const> rows);

}  // namespace boxwright::cpu
