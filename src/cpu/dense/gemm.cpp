#include "cpu/dense/gemm.h"

namespace boxwright::cpu {
namespace {

// The weights that all strips of a block pass over before the next are touched. Two such chunks, one of them being
// prefetched, share the L2 cache with the block's rows.
constexpr int64_t kChunkFloats = int64_t{16} << 10;
constexpr int64_t kBlockFloats = int64_t{48} << 10;

// In multiply-adds: a task lasts from some microseconds to some milliseconds.
constexpr int64_t kMinTaskWork = int64_t{1} << 18;
constexpr int64_t kMaxTaskWork = int64_t{1} << 28;
constexpr int64_t kTasksPerThread = 8;

/// A stretch of the depth that is summed in registers: whole segments, or a part of one.
struct Run {
  int64_t first_segment;
  int64_t segments;
  Range within;
};

class Runs {
 public:
  Runs(int64_t segments, int64_t depth, int64_t max_run)
      : segments_(segments),
        length_(segments > 0 ? depth / segments : 0),
        parts_(std::max<int64_t>(ceil_div(length_, max_run), 1)),
        groups_(parts_ > 1 ? segments : ceil_div(segments, max_run / std::max<int64_t>(length_, 1))) {}

  int64_t count() const { return std::max<int64_t>(groups_, 1) * parts_; }
  int64_t first_row(const Run& run) const { return run.first_segment * length_ + run.within.begin; }

  Run operator[](int64_t index) const {
    if (count() == 1) return {0, segments_, {0, length_}};
    const Range group = part_of(segments_, 1, groups_, index / parts_);
    return {group.begin, group.size(), part_of(length_, kCacheLine / sizeof(float), parts_, index % parts_)};
  }

 private:
  int64_t segments_;
  int64_t length_;
  int64_t parts_;
  int64_t groups_;
};

/// The step that spreads `floats` over `prefetches`, without skipping a line.
int64_t prefetch_step(int64_t floats, int64_t prefetches) {
  return std::min(kCacheLine, ceil_div(floats * int64_t{sizeof(float)}, std::max<int64_t>(prefetches, 1)));
}

/// Runs `product` on every strip of `block`. Each strip prefetches its share of `next_weights`, and the rows that
/// follow it if `cold_sources`.
void multiply_strips(const RowBlock& block, const Panels& panels, int64_t width, const Run& run, StripProduct product,
                     const float* next_weights, bool cold_sources, const ProductOptions& options) {
  const StripKernels& kernels = *panels.kernels;
  const int64_t strips = block.strips();
  const int64_t vectors = width / kernels.lanes;
  const int64_t depth = product.segments * product.depth;
  const int64_t prefetches = depth / kernels.depth_per_prefetch;
  const int64_t share = next_weights ? depth * width / strips : 0;
  product.next_weights = {next_weights ? next_weights : product.weights, prefetch_step(share, prefetches)};
  const int64_t strip_floats = kStripRows * block.source_stride;
  const int64_t source_step = prefetch_step(strip_floats, prefetches * ceil_div(product.columns, width));

  for (int64_t strip = 0; strip < strips; ++strip) {
    product.sources = block.sources + strip * block.segments + run.first_segment;
    product.targets = block.targets + strip;
    const bool prefetch_targets = !options.cached_targets && (strip + 2) * kStripRows <= block.rows;
    product.next_targets = prefetch_targets ? product.targets + 1 : nullptr;
    if (cold_sources && options.next_sources) {
      product.next_sources = {options.next_sources + strip * strip_floats, source_step};
    } else if (cold_sources) {
      product.next_sources = {product.sources[product.segments - 1][0] + strip_floats, source_step};
    } else {
      product.next_sources = {product.weights, 0};
    }
    kernels.multiply[std::min(kStripRows, block.rows - strip * kStripRows) - 1][vectors - 1](product);
    product.next_weights.start += share;
  }
}

}  // namespace

void Panels::fill(int64_t column, Range rows, const float* from, int64_t row_stride, int64_t column_stride) const {
  const int64_t padded = width(column);
  const int64_t used = std::min(padded, columns - column);
  for (int64_t i = 0; i < rows.size(); ++i) {
    const float* source = from + i * row_stride + column * column_stride;
    float* row = start(column) + (rows.begin + i) * padded;
    if (column_stride == 1) {
      std::copy_n(source, used, row);
    } else {
      for (int64_t j = 0; j < used; ++j) row[j] = source[j * column_stride];
    }
    std::fill(row + used, row + padded, 0.0F);
  }
}

void RowBlock::point_at(const float* a, int64_t a_stride, float* out, const float* residual, int64_t out_stride) {
  source_stride = a_stride;
  for (int64_t strip = 0, row = 0; row < rows; ++strip) {
    for (int64_t r = 0; r < kStripRows && row < rows; ++r, ++row) {
      sources[strip][r] = a + row * a_stride;
      targets[strip].out[r] = out + row * out_stride;
      targets[strip].residual[r] = residual ? residual + row * out_stride : nullptr;
    }
  }
}

void multiply_block(const RowBlock& block, const Panels& panels, Range columns, const ProductOptions& options) {
  const int64_t panel_width = panels.kernels->panel_width;
  const Runs runs(block.segments, panels.depth, options.max_run);
  const int64_t run_depth = std::max<int64_t>(panels.depth / runs.count(), 1);
  const int64_t chunk = std::max<int64_t>(kChunkFloats / (run_depth * panel_width), 1) * panel_width;
  // A narrow last panel needs a kernel of its own.
  const int64_t last = (panels.count() - 1) * panel_width;
  const int64_t wide_end = panels.width(last) == panel_width ? columns.end : std::min(columns.end, last);
  const auto weights_at = [&](const Run& run, int64_t column) {
    return panels.start(column) + runs.first_row(run) * panels.width(column);
  };

  for (int64_t index = 0; index < runs.count(); ++index) {
    const Run run = runs[index];
    const bool last_run = index + 1 == runs.count();
    for (int64_t column = columns.begin, end = 0; column < columns.end; column = end) {
      end = column < wide_end ? std::min(wide_end, column + chunk) : columns.end;
      const float* next_weights = end < columns.end ? weights_at(run, end)
                                  : last_run        ? options.next_panels
                                                    : weights_at(runs[index + 1], columns.begin);
      const StripProduct product{.segments = run.segments,
                                 .source_offset = options.source_offset + run.within.begin,
                                 .depth = run.within.size(),
                                 .weights = weights_at(run, column),
                                 .panel_stride = panels.depth * panel_width,
                                 .first_column = options.target_offset + column,
                                 .columns = end - column,
                                 .accumulate = options.accumulate || index > 0,
                                 .epilogue = last_run ? options.epilogue : nullptr};
      const bool cold_sources =
          block.source_stride > 0 && run.segments > 0 &&
          (options.next_sources ? last_run && end == columns.end : runs.count() == 1 && column == columns.begin);
      multiply_strips(block, panels, panels.width(column), run, product, next_weights, cold_sources, options);
    }
  }
}

ProductSplit::ProductSplit(int64_t rows, const Panels& panels, int threads, int64_t copies, int64_t max_rows)
    : rows_(rows), columns_(panels.columns), panel_width_(panels.kernels->panel_width) {
  if (rows == 0 || columns_ == 0 || copies == 0) return;
  const int64_t strips = ceil_div(rows, kStripRows);
  const int64_t run = std::clamp<int64_t>(panels.depth, 1, ProductOptions().max_run);
  row_parts_ = ceil_div(strips, std::max<int64_t>(std::min(max_rows, kBlockFloats / run) / kStripRows, 1));
  const int64_t block_work = ceil_div(rows, row_parts_) * std::max<int64_t>(panels.floats(), columns_);
  column_parts_ = std::min(ceil_div(block_work, kMaxTaskWork), panels.count());

  // Halve the longer side until the threads have enough to share.
  const int64_t wanted = threads == 1 ? 1 : ceil_div(threads * kTasksPerThread, copies);
  const int64_t limit = std::min(wanted, block_work / kMinTaskWork * row_parts_);
  while (tasks() < limit) {
    const bool wide = columns_ / column_parts_ > rows / row_parts_;
    if (column_parts_ < panels.count() && (wide || row_parts_ == strips)) {
      column_parts_ = std::min(2 * column_parts_, panels.count());
    } else if (row_parts_ < strips) {
      row_parts_ = std::min(2 * row_parts_, strips);
    } else {
      break;
    }
  }
}

}  // namespace boxwright::cpu
