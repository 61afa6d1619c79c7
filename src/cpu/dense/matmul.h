// Float32 matrix products. An output overlaps no operand, nor the residual.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "cpu/dense/epilogue.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// A copy of a constant right operand, laid out for the active instruction set. Calls on several threads may share it.
struct PackedMatrix;

/// Packs the k x n matrix whose element (i, j) is b[i * row_stride + j * col_stride]. A linear layer's weight has
/// row_stride 1 and col_stride k. `bfloat16` allows the factors of its products to be rounded to that type. The copy
/// is made in `room` if it fits, and otherwise in memory of its own.
std::shared_ptr<const PackedMatrix> pack_matrix(const float* b, int64_t k, int64_t n, int64_t row_stride,
                                                int64_t col_stride, Workers& workers, bool bfloat16 = false,
                                                std::span<float> room = {});

int64_t packed_bytes(const PackedMatrix& packed);

bool multiplies_in_bfloat16(const PackedMatrix& packed);

/// out[m, n] = epilogue(a[m, k] x b). `a`, `out` and the optional `residual` are dense.
void matmul(const float* a, const PackedMatrix& b, float* out, int64_t m, const Epilogue& epilogue, Workers& workers,
            const float* residual = nullptr);

struct MatmulShape {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
};

/// out[batch, m, n] = epilogue(a[batch, m, k] x b[batch, k, n]), all dense, like the optional `residual`.
void batched_matmul(const float* a, const float* b, float* out, const MatmulShape& shape, const Epilogue& epilogue,
                    Workers& workers, const float* residual = nullptr);

}  // namespace boxwright::cpu
