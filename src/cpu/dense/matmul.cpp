#include "cpu/dense/matmul.h"

#include "cpu/dense/gemm.h"

namespace boxwright::cpu {

struct PackedMatrix {
  Block memory;
  Panels panels;
};

namespace {

constexpr int64_t kPackedRowsPerTask = 4096;

// A task of `batched_matmul` packs this much of its right operand at a time.
constexpr int64_t kSlabDepth = 256;
constexpr int64_t kSlabColumns = 256;
constexpr int64_t kRowsPackedTogether = 8;
constexpr int64_t kMinBatchedWork = int64_t{1} << 16;

const float* advance(const float* optional, int64_t offset) { return optional ? optional + offset : nullptr; }

/// Multiplies `block` by `columns` of the dense k x n matrix `b`.
void multiply_unpacked(const RowBlock& block, const float* b, const MatmulShape& shape, Range columns,
                       const Epilogue& epilogue, const StripKernels& kernels, float* slab) {
  for (int64_t column = columns.begin; column < columns.end; column += kSlabColumns) {
    for (int64_t row = 0; row == 0 || row < shape.k; row += kSlabDepth) {
      const Panels panels{&kernels, slab, std::min(kSlabDepth, shape.k - row),
                          std::min(kSlabColumns, columns.end - column)};
      for (int64_t i = 0; i < panels.depth; i += kRowsPackedTogether) {
        const Range rows{i, std::min(i + kRowsPackedTogether, panels.depth)};
        for (int64_t first = 0; first < panels.columns; first += kernels.panel_width) {
          panels.fill(first, rows, b + (row + i) * shape.n + column, shape.n, 1);
        }
      }
      multiply_block(block, panels, {0, panels.columns},
                     {.epilogue = row + kSlabDepth >= shape.k ? &epilogue : nullptr,
                      .accumulate = row > 0,
                      .source_offset = row,
                      .target_offset = column});
    }
  }
}

}  // namespace

std::shared_ptr<const PackedMatrix> pack_matrix(const float* b, int64_t k, int64_t n, int64_t row_stride,
                                                int64_t col_stride, Workers& workers, bool bfloat16,
                                                std::span<float> room) {
  auto packed = std::make_shared<PackedMatrix>();
  Panels& panels = packed->panels;
  const StripKernels& kernels = bfloat16 ? bfloat16_strip_kernels(k) : strip_kernels();
  panels = {&kernels, nullptr, k / kernels.values_per_float, n};
  panels.data = room_for(panels.floats(), room, packed->memory);

  const int64_t parts = ceil_div(panels.depth, kPackedRowsPerTask);
  workers.for_each(panels.count() * parts, [&](int64_t task, int) {
    const Range rows = part_of(panels.depth, 1, parts, task % parts);
    const float* from = b + rows.begin * kernels.values_per_float * row_stride;
    panels.fill(task / parts * kernels.panel_width, rows, from, row_stride, col_stride);
  });
  return packed;
}

int64_t packed_bytes(const PackedMatrix& packed) { return packed.memory.size(); }

bool multiplies_in_bfloat16(const PackedMatrix& packed) { return packed.panels.is_bfloat16(); }

void matmul(const float* a, const PackedMatrix& b, float* out, int64_t m, const Epilogue& epilogue, Workers& workers,
            const float* residual) {
  const int64_t k = b.panels.depth * b.panels.kernels->values_per_float;
  const int64_t n = b.panels.columns;
  const ProductSplit split(m, b.panels, cached_rows(b.panels), workers.size());
  workers.for_each(split.tasks(), [&](int64_t task, int worker) {
    const Range rows = split.rows(task);
    const MatrixRows pointers(rows.size(), a + rows.begin * k, k, out + rows.begin * n,
                              advance(residual, rows.begin * n), n);
    auto* rounded = workers.scratch<float>(worker, rounded_floats(b.panels, rows.size()));
    multiply_block(pointers.block, b.panels, split.columns(task),
                   {.epilogue = &epilogue, .rounded = rounded, .source_stride = k});
  });
}

void batched_matmul(const float* a, const float* b, float* out, const MatmulShape& shape, const Epilogue& epilogue,
                    Workers& workers, const float* residual) {
  const StripKernels& kernels = strip_kernels();
  const ProductSplit split(shape.m, {&kernels, nullptr, shape.k, shape.n}, kMaxBlockRows, workers.size(), shape.batch);
  const int64_t grain = kMinBatchedWork / (shape.m * (shape.k + 1) * shape.n + kCacheLine);
  workers.for_ranges(shape.batch * split.tasks(), grain, [&](int64_t begin, int64_t end, int worker) {
    auto* slab = workers.scratch<float>(worker, kSlabDepth * kSlabColumns);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t item = task / split.tasks();
      const Range rows = split.rows(task % split.tasks());
      const int64_t row = item * shape.m + rows.begin;
      const MatrixRows pointers(rows.size(), a + row * shape.k, shape.k, out + row * shape.n,
                                advance(residual, row * shape.n), shape.n);
      multiply_unpacked(pointers.block, b + item * shape.k * shape.n, shape, split.columns(task % split.tasks()),
                        epilogue, kernels, slab);
    }
  });
}

}  // namespace boxwright::cpu
