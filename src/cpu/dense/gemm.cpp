#include "cpu/dense/gemm.h"

#include <bit>
#include <vector>

#include "cpu/dense/transpose.h"
#include "ir/half.h"

namespace boxwright::cpu {
namespace {

// The weights that all strips of a block pass over before the next are touched. Two such chunks, one of them being
// prefetched, share the L2 cache with the block's rows.
constexpr int64_t kChunkFloats = int64_t{16} << 10;
// Weights this small stay in the L2 cache from task to task. As one chunk, they let the rows stream through in order.
constexpr int64_t kResidentFloats = int64_t{64} << 10;
constexpr int64_t kBlockFloats = int64_t{48} << 10;

// In multiply-adds: a task lasts from some microseconds to some milliseconds.
constexpr int64_t kMinTaskWork = int64_t{1} << 18;
constexpr int64_t kMaxTaskWork = int64_t{1} << 28;
constexpr int64_t kProductTasksPerThread = 8;
// A thread with a band reads all the weights, and needs so many rows to hide that.
constexpr int64_t kFewestRowsOfABand = 48;

/// The step that spreads `floats` over `prefetches`, without skipping a line.
int64_t prefetch_step(int64_t floats, int64_t prefetches) {
  return std::min(kCacheLine, ceil_div(floats * int64_t{sizeof(float)}, std::max<int64_t>(prefetches, 1)));
}

int64_t rounded_stride(const Panels& panels) { return odd_lines(std::min(panels.depth, kLongestRun) + kLineFloats); }

float pair_of(float first, float second) {
  return std::bit_cast<float>(to_bfloat16(first) | uint32_t{to_bfloat16(second)} << 16);
}

/// One call of a kernel family: all rows of the block, by one chunk of the weights.
struct Pass {
  const StripKernels::Family* family;
  StripProduct product;
};

/// Has the strips share the prefetching of the weights `weights_distance` ahead, and each prefetch the rows
/// `source_distance` after its own.
void plan_prefetches(StripProduct& product, const StripKernels& kernels, int64_t width, int64_t weights_distance,
                     int64_t source_distance, int64_t source_stride) {
  const int64_t depth = product.segments * product.depth;
  const int64_t prefetches = depth / kernels.depth_per_prefetch;
  if (weights_distance != 0) {
    product.weights_per_strip = depth * width / ceil_div(product.block.rows, kStripRows);
    product.next_weights = {weights_distance, prefetch_step(product.weights_per_strip, prefetches)};
  }
  if (source_distance != 0) {
    const int64_t per_strip = prefetches * kernels.values_per_float * ceil_div(product.columns, width);
    product.next_sources = {source_distance, prefetch_step(kStripRows * source_stride, per_strip)};
  }
}

/// Lists the passes of the first product of a series.
template <class Visit>
void for_each_pass(const RowBlock& block, const Panels& panels, Range columns, const ProductOptions& options,
                   const Visit& visit) {
  const StripKernels& kernels = *panels.kernels;
  const Runs runs(block.segments, panels.depth, options.max_run);
  const int64_t run_depth = std::max<int64_t>(panels.depth / runs.count(), 1);
  const bool is_series = options.series.count > 1;
  const bool resident = !is_series && runs.count() == 1 && run_depth * columns.size() <= kResidentFloats;
  const int64_t chunk =
      resident ? columns.size()
               : std::max<int64_t>(kChunkFloats / (run_depth * kernels.panel_width), 1) * kernels.panel_width;
  // A narrow last panel needs a kernel of its own.
  const int64_t last = (panels.count() - 1) * kernels.panel_width;
  const int64_t wide_end = panels.width(last) == kernels.panel_width ? columns.end : std::min(columns.end, last);
  const auto weights_at = [&](const Run& run, int64_t column) {
    return column * panels.depth + runs.first_row(run) * panels.width(column);
  };

  for (int64_t index = 0; index < runs.count(); ++index) {
    const Run run = runs[index];
    const bool last_run = index + 1 == runs.count();
    const int64_t run_offset = run.within.begin * kernels.values_per_float;
    for (int64_t column = columns.begin, end = 0; column < columns.end; column = end) {
      end = column < wide_end ? std::min(wide_end, column + chunk) : columns.end;
      const int64_t weights = weights_at(run, column);
      StripProduct product{.block = block,
                           .first_segment = run.first_segment,
                           .segments = run.segments,
                           .source_offset = options.source_offset + run_offset,
                           .depth = run.within.size(),
                           .rounded = {.data = options.rounded,
                                       .stride = rounded_stride(panels),
                                       .ready = column > columns.begin,
                                       .keep = end - column < columns.size()},
                           .weights = panels.data + weights,
                           .panel_stride = panels.depth * kernels.panel_width,
                           .first_column = options.target_offset + column,
                           .columns = end - column,
                           .accumulate = options.accumulate || index > 0,
                           .epilogue = last_run ? options.epilogue : nullptr,
                           .prefetch_targets = !options.cached_targets};
      if (column == columns.begin && block.segments < 64 && !panels.is_bfloat16()) {
        product.fresh_segments = options.fresh_segments >> run.first_segment & ((uint64_t{1} << run.segments) - 1);
      }

      const int64_t next_weights = end < columns.end ? weights_at(run, end)
                                   : !last_run       ? weights_at(runs[index + 1], columns.begin)
                                   : is_series       ? options.series.panels_step + columns.begin * panels.depth
                                                     : weights;
      int64_t source_distance = 0;
      if (is_series && last_run && (end == columns.end || end == wide_end)) {
        source_distance = options.series.source_step - run_offset;
      }
      if (!is_series && runs.count() == 1 && column == columns.begin) {
        source_distance = kStripRows * options.source_stride;
      }
      const int64_t width = panels.width(column);
      plan_prefetches(product, kernels, width, next_weights - weights, source_distance, options.source_stride);
      visit(Pass{&kernels.multiply[width / kernels.lanes - 1], product});
    }
  }
}

}  // namespace

void Panels::fill(int64_t column, Range rows, const float* from, int64_t row_stride, int64_t column_stride) const {
  const int64_t padded = width(column);
  const int64_t used = std::min(padded, columns - column);
  if (row_stride == 1 && column_stride != 1 && !is_bfloat16()) {
    constexpr int64_t kRowsTogether = 256;
    std::array<float*, kRowsTogether> targets;
    for (int64_t first = 0; first < rows.size(); first += kRowsTogether) {
      const int64_t count = std::min(kRowsTogether, rows.size() - first);
      point_at_rows(targets.data(), count, start(column) + (rows.begin + first) * padded, padded);
      transpose(from + first + column * column_stride, column_stride, used, padded, std::span(targets).first(count));
    }
    return;
  }
  for (int64_t i = 0; i < rows.size(); ++i) {
    const float* source = from + i * kernels->values_per_float * row_stride + column * column_stride;
    float* row = start(column) + (rows.begin + i) * padded;
    if (is_bfloat16()) {
      for (int64_t j = 0; j < used; ++j)
        row[j] = pair_of(source[j * column_stride], source[j * column_stride + row_stride]);
    } else if (column_stride == 1) {
      std::copy_n(source, used, row);
    } else {
      for (int64_t j = 0; j < used; ++j) row[j] = source[j * column_stride];
    }
    std::fill(row + used, row + padded, 0.0F);
  }
}

MatrixRows::MatrixRows(int64_t rows, const float* a, int64_t a_stride, float* out, const float* residual,
                       int64_t out_stride) {
  block = {rows, 1, sources_.data(), out_.data(), residual ? residual_.data() : nullptr};
  point_at_rows(block.sources, block.table_rows(), a, a_stride);
  point_at_rows(block.out, block.table_rows(), out, out_stride);
  if (residual) point_at_rows(block.residual, block.table_rows(), residual, out_stride);
}

int64_t rounded_floats(const Panels& panels, int64_t rows) {
  return panels.is_bfloat16() ? rows * rounded_stride(panels) : 0;
}

void multiply_block(const RowBlock& block, const Panels& panels, Range columns, const ProductOptions& options) {
  const ProductSeries& series = options.series;
  if (series.count == 1) {
    for_each_pass(block, panels, columns, options,
                  [&](const Pass& pass) { run_strips(*panels.kernels, *pass.family, pass.product); });
    return;
  }
  // A product in a series may be so small that planning it would take as long.
  std::vector<Pass> passes;
  for_each_pass(block, panels, columns, options, [&](const Pass& pass) { passes.push_back(pass); });
  if (passes.empty()) return;
  // The last pass prefetches the first weights of the next product.
  const int64_t ahead = passes.back().product.next_weights.distance - series.panels_step;
  for (int64_t i = 0; i < series.count; ++i) {
    const int64_t advance = series.panels_at(i + 1) - series.panels_at(i);
    passes.back().product.next_weights.distance = ahead + advance;
    for (auto& [family, product] : passes) {
      run_strips(*panels.kernels, *family, product);
      product.source_offset += series.source_step;
      product.weights += advance;
      product.first_column += series.target_step;
    }
  }
}

int64_t cached_rows(const Panels& panels) {
  return std::min(kMaxBlockRows, kBlockFloats / std::clamp<int64_t>(panels.depth, 1, kLongestRun));
}

ProductSplit::ProductSplit(int64_t rows, const Panels& panels, int64_t max_rows, int threads, int64_t copies,
                           int64_t unit)
    : rows_(rows), unit_(unit), columns_(panels.columns), panel_width_(panels.kernels->panel_width) {
  if (rows == 0 || columns_ == 0 || copies == 0) return;
  const int64_t units_per_part = std::max<int64_t>(max_rows / unit, 1);
  // No part of a band may be empty.
  if (copies == 1 && units_per_part > 1 && rows / threads >= std::max(kFewestRowsOfABand, unit)) bands_ = threads;
  const int64_t units = ceil_div(rows, unit) / bands_;
  row_parts_ = ceil_div(ceil_div(ceil_div(rows, unit), bands_), units_per_part);
  const int64_t block_work = ceil_div(rows, bands_ * row_parts_) * std::max<int64_t>(panels.floats(), columns_);
  column_parts_ = ceil_div(block_work, kMaxTaskWork);
  if (panels.depth <= kLongestRun) column_parts_ = std::max(column_parts_, ceil_div(panels.floats(), kResidentFloats));
  column_parts_ = std::min(column_parts_, panels.count());

  // Halve the longer side until the threads have enough to share. Weights that stay in the cache count as short.
  const int64_t wanted = threads == 1 ? 1 : ceil_div(threads * kProductTasksPerThread, copies);
  const int64_t limit = std::min(wanted, block_work / kMinTaskWork * bands_ * row_parts_);
  while (tasks() < limit) {
    const int64_t height = rows / (bands_ * row_parts_);
    const bool is_resident = panels.floats() / column_parts_ <= kChunkFloats && height >= kFewestRowsOfABand;
    const bool wide = columns_ / column_parts_ > height && !is_resident;
    if (column_parts_ < panels.count() && (wide || row_parts_ == units)) {
      column_parts_ = std::min(2 * column_parts_, panels.count());
    } else if (row_parts_ < units) {
      row_parts_ = std::min(2 * row_parts_, units);
    } else {
      break;
    }
  }
}

}  // namespace boxwright::cpu
