#include "cpu/dense/direct_conv.h"

#include <algorithm>
#include <array>
#include <limits>

namespace boxwright::cpu {
namespace {

constexpr int64_t kMaxPixelScratch = int64_t{256} << 10;
// With more, a pixel is long enough for the hardware to prefetch.
constexpr int64_t kMostPrefetchedChannels = 128;
constexpr int64_t kMaxGroupWork = int64_t{1} << 22;

/// Whether a whole row of the window is one segment, since one tap is too short to pay for its pointers. Rows that
/// cross the image's edge are then copied.
bool joins_taps(const PackedConv& packed) {
  const ConvParams& params = packed.params;
  return !packed.depthwise && (!params.transposed || params.x.stride == 1) && params.groups == 1 &&
         params.x.dilation == 1 && params.x.kernel > 1 && params.in_channels < kFewestPitchedChannels;
}

int64_t segments_of(const PackedConv& packed, const ConvPhase& phase) {
  return joins_taps(packed) ? static_cast<int64_t>(phase.y.taps.size()) : phase.taps();
}

// Beside the sources: the outputs, the residuals and the gates.
constexpr int64_t kTargetTables = 3;

int64_t table_bytes(int64_t segments, int64_t pixels) {
  return round_up((segments + kTargetTables) * (pixels + kLookaheadRows) * int64_t{sizeof(float*)}, kCacheLine);
}

/// Points the block's rows from `row` on at the outputs of a run, and at what their epilogue reads.
void point_at_outputs(const PackedConv& packed, const ConvPhase& phase, const CellRun& run, const RowBlock& block,
                      int64_t row) {
  const ConvImage& image = *run.image;
  const Plane size = packed.params.output_size(image);
  const Pitches pitches = packed.params.pitches(image);
  const int64_t y = run.item * size.h + phase.y.first + run.row * phase.y.step;
  const int64_t pixel = y * size.w + phase.x.first + run.column * phase.x.step;
  const auto point = [&](auto* table, auto* tensor, int64_t pitch, int64_t first = 0) {
    point_at_rows(table + row, run.length, tensor + (pixel - first) * pitch, phase.x.step * pitch);
  };
  point(block.out, image.output, pitches.output, image.first_output);
  if (block.gate) point(block.gate, image.gate, pitches.output);
  if (image.residual) {
    point(block.residual, image.residual, pitches.residual);
  } else if (block.residual) {
    std::fill_n(block.residual + row, run.length, packed.zeros.as<float>());
  }
}

/// Makes the block that holds the windows and the outputs of some pixels.
class WindowPointers {
 public:
  WindowPointers(const PackedConv& packed, const ConvPhase& phase, std::span<const CellRun> runs, std::byte* scratch)
      : params_(packed.params), phase_(phase), zeros_(packed.zeros.as<float>()), joined_(joins_taps(packed)) {
    bool any_residual = false;
    for (const CellRun& run : runs) {
      block.rows += run.length;
      any_residual = any_residual || run.image->residual != nullptr;
    }
    block.segments = segments_of(packed, phase);
    block.out = reinterpret_cast<float**>(scratch);
    block.sources = reinterpret_cast<const float**>(scratch) + kTargetTables * block.table_rows();
    if (any_residual) block.residual = block.sources - block.table_rows();
    if (runs[0].image->gate) block.gate = block.sources - 2 * block.table_rows();
    rounded = reinterpret_cast<float*>(scratch + table_bytes(block.segments, block.rows));
    copies_ = rounded + rounded_floats(phase.panels, block.rows);

    int64_t row = 0;
    for (const CellRun& run : runs) {
      point_at_outputs(packed, phase, run, block, row);
      point_at_windows(run, row);
      row += run.length;
    }
    extend_tables(params_.pitches(*runs.back().image));
  }

  RowBlock block;
  float* rounded = nullptr;

 private:
  void point_at_windows(const CellRun& run, int64_t row) {
    const ConvImage& image = *run.image;
    const int64_t pitch = params_.pitches(image).input;
    const int64_t step = phase_.x.input_step;
    const int64_t segment_taps = joined_ ? params_.x.kernel : 1;
    const float** table = block.sources + row;
    for (const auto& y_tap : phase_.y.taps) {
      const int64_t y = run.row * phase_.y.input_step + y_tap.offset;
      const bool has_line = inside(y, image.h) && image.w > 0;
      const float* line = has_line ? image.input + (run.item * image.h + y) * image.w * pitch : nullptr;
      for (size_t tap = 0; tap < phase_.x.taps.size(); tap += segment_taps, table += block.table_rows()) {
        const int64_t x = run.column * step + phase_.x.taps[tap].offset;
        const Range whole = has_line ? pixels_inside(run.length, x, x + segment_taps - 1, step, image.w) : Range{};
        if (whole.size() > 0) {
          point_at_rows(table + whole.begin, whole.size(), line + (x + whole.begin * step) * pitch, step * pitch);
        }
        for (const Range edge : {Range{0, whole.begin}, Range{whole.end, run.length}}) {
          for (int64_t i = edge.begin; i < edge.end; ++i) {
            table[i] = joined_ && has_line ? copy_with_padding(line, x + i * step, image.w) : zeros_;
          }
        }
      }
    }
  }

  const float* copy_with_padding(const float* line, int64_t first, int64_t width) {
    const float* copy = copies_;
    for (int64_t x = first; x < first + params_.x.kernel; ++x) {
      copies_ = std::copy_n(inside(x, width) ? line + x * params_.in_channels : zeros_, params_.in_channels, copies_);
    }
    return copy;
  }

  /// The next block most likely goes on where this one ends.
  void extend_tables(const Pitches& pitches) const {
    const auto extend = [&](auto* table, int64_t stride) {
      point_at_rows(table + block.rows - 1, kLookaheadRows + 1, table[block.rows - 1], stride);
    };
    extend(block.out, phase_.x.step * pitches.output);
    if (block.residual) extend(block.residual, phase_.x.step * pitches.residual);
    if (block.gate) extend(block.gate, phase_.x.step * pitches.output);
    for (int64_t segment = 0; segment < block.segments; ++segment) {
      extend(block.sources + segment * block.table_rows(), phase_.x.input_step * pitches.input);
    }
  }

  const ConvParams& params_;
  const ConvPhase& phase_;
  const float* zeros_;
  bool joined_;
  float* copies_ = nullptr;
};

/// The taps at the far corner of the window read what no earlier pixel has.
uint64_t fresh_taps(const ConvPhase& phase) {
  const auto rows = static_cast<int64_t>(phase.y.taps.size());
  const auto columns = static_cast<int64_t>(phase.x.taps.size());
  uint64_t fresh = 0;
  for (int64_t y = std::max<int64_t>(rows - phase.y.input_step, 0); y < rows; ++y) {
    for (int64_t x = std::max<int64_t>(columns - phase.x.input_step, 0); x < columns; ++x) {
      const auto tap = static_cast<uint64_t>(y * columns + x);
      if (tap < std::numeric_limits<uint64_t>::digits) fresh |= uint64_t{1} << tap;
    }
  }
  return fresh;
}

/// The tables that a sliding kernel needs for a run. They are no larger than those of its windows.
RowBlock sliding_block(const PackedConv& packed, const ConvPhase& phase, const CellRun& run, std::byte* scratch) {
  const ConvImage& image = *run.image;
  const ConvAxis& axis = packed.params.x;
  const auto tables = reinterpret_cast<const float**>(scratch);
  const RowBlock block{.rows = run.length,
                       .segments = std::ssize(phase.y.taps),
                       .sources = tables + 2 * run.length,
                       .out = reinterpret_cast<float**>(scratch),
                       .residual = image.residual ? tables + run.length : nullptr};
  point_at_outputs(packed, phase, run, block, 0);

  const int64_t pitch = packed.params.pitches(image).input;
  const int64_t count = sliding_inputs(run.length, axis.kernel, axis.stride);
  const int64_t left = run.column * axis.stride - axis.padding;
  const float** table = block.sources;
  for (const auto& tap : phase.y.taps) {
    const int64_t y = run.row * phase.y.input_step + tap.offset;
    const Range within = inside(y, image.h) ? pixels_inside(count, left, left, 1, image.w) : Range{};
    std::fill(table, table + within.begin, packed.zeros.as<float>());
    if (within.size() > 0) {
      const int64_t pixel = (run.item * image.h + y) * image.w + left + within.begin;
      point_at_rows(table + within.begin, within.size(), image.input + pixel * pitch, pitch);
    }
    std::fill(table + within.end, table + count, packed.zeros.as<float>());
    table += count;
  }
  return block;
}

void convolve_depthwise(const PackedConv& packed, const ConvPhase& phase, std::span<const CellRun> pixels,
                        Range columns, const Epilogue& epilogue, std::byte* scratch) {
  const StripKernels& kernels = *phase.panels.kernels;
  StripProduct product{.weights = phase.panels.data,
                       .panel_stride = round_up(phase.panels.columns, kernels.lanes),
                       .first_column = columns.begin,
                       .columns = columns.size(),
                       .epilogue = &epilogue,
                       .fresh_segments = fresh_taps(phase)};
  const auto slides = [&](const CellRun& run) {
    return packed.sliding && run.length >= kStripRows && columns.size() >= kernels.lanes && !run.image->gate;
  };
  while (!pixels.empty()) {
    const size_t others = std::ranges::find_if(pixels, slides) - pixels.begin();
    product.block = others > 0 ? WindowPointers(packed, phase, pixels.first(others), scratch).block
                               : sliding_block(packed, phase, pixels[0], scratch);
    product.segments = product.block.segments;
    if (others > 0) {
      run_strips(kernels, kernels.depthwise, product);
    } else {
      packed.sliding(product);
      kernels.finish_late(product, 0, product.block.rows);
    }
    pixels = pixels.subspan(std::max<size_t>(others, 1));
  }
}

void convolve_phase(const PackedConv& packed, const ConvPhase& phase, std::span<const ConvImage> images,
                    const Epilogue& epilogue, Workers& workers) {
  const CellGrid grid(packed.params, images, {phase.y.first, phase.y.step}, {phase.x.first, phase.x.step});
  const int64_t groups = packed.depthwise ? 1 : packed.params.groups;
  int64_t max_rows = cached_rows(phase.panels);
  while (max_rows >= 2 * kStripRows && pixel_scratch_bytes(packed, phase, max_rows) > kMaxPixelScratch) max_rows /= 2;
  // Small groups share a task, and so the cost of its pointers.
  const int64_t group_parts = std::clamp<int64_t>(groups * max_rows * phase.panels.floats() / kMaxGroupWork, 1, groups);
  const ProductSplit split(grid.count(), phase.panels, max_rows, workers.size(), group_parts,
                           pixels_kept_together(packed, images, max_rows));

  workers.for_each(split.tasks() * group_parts, [&](int64_t task, int worker) {
    std::array<CellRun, kMaxBlockRows> runs;
    convolve_pixels(packed, phase, grid.list(split.rows(task / group_parts), runs.data()),
                    part_of(groups, 1, group_parts, task % group_parts), split.columns(task / group_parts), epilogue,
                    workers.scratch<std::byte>(worker, pixel_scratch_bytes(packed, phase, max_rows)));
  });
}

}  // namespace

int64_t pixels_kept_together(const PackedConv& packed, std::span<const ConvImage> images, int64_t most) {
  if (!packed.sliding || images.size() != 1 || images[0].wanted) return kStripRows;
  const int64_t width = packed.params.output_size(images[0]).w;
  return width >= kStripRows && width <= most ? width : kStripRows;
}

int64_t longest_segment(const PackedConv& packed) {
  return packed.params.in_channels * (joins_taps(packed) ? packed.params.x.kernel : 1);
}

int64_t pixel_scratch_bytes(const PackedConv& packed, const ConvPhase& phase, int64_t pixels) {
  const int64_t copied = joins_taps(packed) ? pixels * phase.panels.depth : 0;
  return table_bytes(segments_of(packed, phase), pixels) +
         (rounded_floats(phase.panels, pixels) + copied) * sizeof(float);
}

void convolve_pixels(const PackedConv& packed, const ConvPhase& phase, std::span<const CellRun> pixels, Range groups,
                     Range columns, const Epilogue& epilogue, std::byte* scratch) {
  if (packed.depthwise) return convolve_depthwise(packed, phase, pixels, columns, epilogue, scratch);
  const WindowPointers pointers(packed, phase, pixels, scratch);
  const int64_t inputs = packed.params.in_channels / packed.params.groups;
  const int64_t pitch = packed.params.pitches(*pixels[0].image).input;
  const bool plain_rows = phase.taps() == 1 && packed.params.groups == 1 && pitch == inputs;
  const bool is_scattered =
      !plain_rows && packed.params.groups == 1 && !joins_taps(packed) && inputs <= kMostPrefetchedChannels;
  Panels panels = phase.panels;
  panels.data += groups.begin * panels.floats();
  multiply_block(pointers.block, panels, columns,
                 {.epilogue = &epilogue,
                  .source_offset = groups.begin * inputs,
                  .target_offset = groups.begin * panels.columns,
                  .series = {groups.size(), inputs, panels.floats(), panels.columns},
                  .rounded = pointers.rounded,
                  .source_stride = plain_rows ? phase.x.input_step * inputs : 0,
                  .fresh_segments = is_scattered ? fresh_taps(phase) : 0});
}

void direct_conv(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue,
                 Workers& workers) {
  for (const ConvPhase& phase : packed.phases) convolve_phase(packed, phase, images, epilogue, workers);
}

}  // namespace boxwright::cpu
