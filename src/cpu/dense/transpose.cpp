// Memory sets the pace here, so the vectors that every target has are wide enough, and nothing is dispatched.
#include "cpu/dense/transpose.h"

#include <algorithm>
#include <cstring>

#include "cpu/dense/strip_kernels.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kSide = 4;
using Quad = float __attribute__((vector_size(kSide * sizeof(float))));

// The rows being written stay in the L1 cache until all their columns have come.
constexpr int64_t kBandRows = 64;

void transpose_square(const float* from, int64_t stride, float* const* rows, int64_t column) {
  Quad in[kSide];
  for (int64_t j = 0; j < kSide; ++j) std::memcpy(&in[j], from + j * stride, sizeof(Quad));
  const Quad low[] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                      __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5)};
  const Quad high[] = {__builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                       __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
  const Quad out[] = {
      __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5), __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7),
      __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5), __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7)};
  for (int64_t i = 0; i < kSide; ++i) std::memcpy(rows[i] + column, &out[i], sizeof(Quad));
}

}  // namespace

void transpose(const float* from, int64_t stride, int64_t columns, int64_t width, std::span<float* const> rows) {
  const int64_t count = std::ssize(rows);
  const int64_t whole = count < kSide ? 0 : columns / kSide * kSide;
  for (int64_t band = 0; band < count; band += kBandRows) {
    const int64_t end = std::min(band + kBandRows, count);
    for (int64_t column = 0; column < whole; column += kSide) {
      const float* source = from + column * stride;
      for (int64_t next = band; next < end; next += kSide) {
        // There are more streams than the hardware follows. Each square fetches one line of the next band.
        __builtin_prefetch(source + next / kSide % kSide * stride + next / kLineFloats * kLineFloats + kBandRows, 0, 2);
        const int64_t row = std::min(next, count - kSide);  // A last partial square steps back.
        transpose_square(source + row, stride, &rows[row], column);
      }
    }
    for (int64_t row = band; row < end && whole < width; ++row) {
      for (int64_t column = whole; column < columns; ++column) rows[row][column] = from[column * stride + row];
      std::fill(rows[row] + columns, rows[row] + width, 0.0F);
    }
  }
}

}  // namespace boxwright::cpu
