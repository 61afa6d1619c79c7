#include "cpu/dense/direct_conv.h"

#include <algorithm>
#include <array>
#include <vector>

namespace boxwright::cpu {
namespace {

// Below this many channels one tap is too short a segment to pay for its pointers.
constexpr int64_t kJoinTapsBelow = 16;
constexpr int64_t kMaxPixelScratch = int64_t{256} << 10;
constexpr int64_t kMaxGroupWork = int64_t{1} << 22;

/// Whether a whole row of the window is one segment. Rows that cross the image's edge are then copied.
bool joins_taps(const PackedConv& packed) {
  const ConvParams& params = packed.params;
  return !packed.depthwise && !params.transposed && params.groups == 1 && params.x.dilation == 1 &&
         params.x.kernel > 1 && params.in_channels < kJoinTapsBelow;
}

int64_t segments_of(const PackedConv& packed, const ConvPhase& phase) {
  return joins_taps(packed) ? static_cast<int64_t>(phase.y.taps.size()) : phase.taps();
}

bool inside(int64_t index, int64_t size) { return static_cast<uint64_t>(index) < static_cast<uint64_t>(size); }

/// The positions along an axis whose taps all fall inside an input of `size`.
Range interior(const PhaseAxis& axis, int64_t size) {
  if (axis.taps.empty()) return {};
  const auto [low, high] = std::minmax(axis.taps.front().offset, axis.taps.back().offset);
  return {ceil_div(std::max<int64_t>(-low, 0), axis.input_step),
          ceil_div(std::max<int64_t>(size - high, 0), axis.input_step)};
}

/// Fills a block with the windows and outputs of pixels.
class WindowPointers {
 public:
  WindowPointers(const PackedConv& packed, const ConvPhase& phase, int64_t pixels, std::byte* scratch)
      : params_(packed.params), phase_(phase), zeros_(packed.zeros.as<float>()), joined_(joins_taps(packed)) {
    block_.rows = pixels;
    block_.segments = segments_of(packed, phase);
    block_.source_stride = phase.taps() == 1 && params_.groups == 1 ? phase.x.input_step * params_.in_channels : 0;
    block_.targets = reinterpret_cast<StripTargets*>(scratch);
    block_.sources = reinterpret_cast<StripSources*>(block_.targets + block_.strips());
    offsets_ = reinterpret_cast<int64_t*>(block_.sources + block_.strips() * block_.segments);
    copies_ = reinterpret_cast<float*>(offsets_ + block_.segments);
  }

  const RowBlock& fill(std::span<const Cell> pixels) {
    for (int64_t strip = 0, i = 0; i < block_.rows; ++strip) {
      for (int64_t row = 0; row < kStripRows && i < block_.rows; ++row, ++i) {
        if (pixels[i].image != image_) enter(*pixels[i].image);
        point_at_output(pixels[i], block_.targets[strip], row);
        point_at_window(pixels[i], block_.sources + strip * block_.segments, row);
      }
    }
    return block_;
  }

 private:
  void enter(const ConvImage& image) {
    image_ = &image;
    output_height_ = params_.output_height(image.h);
    output_width_ = params_.output_width(image.w);
    interior_rows_ = interior(phase_.y, image.h);
    interior_columns_ = interior(phase_.x, image.w);
    int64_t* offset = offsets_;
    for (const auto& y : phase_.y.taps) {
      for (const auto& x : phase_.x.taps) {
        *offset++ = (y.offset * image.w + x.offset) * params_.in_channels;
        if (joined_) break;
      }
    }
  }

  void point_at_output(const Cell& pixel, StripTargets& targets, int64_t row) const {
    const int64_t y = phase_.y.first + pixel.row * phase_.y.step;
    const int64_t x = phase_.x.first + pixel.column * phase_.x.step;
    const int64_t offset = ((pixel.item * output_height_ + y) * output_width_ + x) * params_.out_channels;
    targets.out[row] = image_->output + offset;
    targets.residual[row] = image_->residual ? image_->residual + offset : nullptr;
  }

  void point_at_window(const Cell& pixel, StripSources* sources, int64_t row) {
    const int64_t channels = params_.in_channels;
    const int64_t y = pixel.row * phase_.y.input_step;
    const int64_t x = pixel.column * phase_.x.input_step;
    const int64_t origin = ((pixel.item * image_->h + y) * image_->w + x) * channels;
    const float* input = image_->input;
    if (pixel.row >= interior_rows_.begin && pixel.row < interior_rows_.end &&
        pixel.column >= interior_columns_.begin && pixel.column < interior_columns_.end) {
      for (int64_t segment = 0; segment < block_.segments; ++segment) {
        sources[segment][row] = input + (origin + offsets_[segment]);
      }
      return;
    }
    for (const auto& y_tap : phase_.y.taps) {
      if (joined_) (*sources++)[row] = copies_;
      for (const auto& x_tap : phase_.x.taps) {
        const bool real = inside(y + y_tap.offset, image_->h) && inside(x + x_tap.offset, image_->w);
        const float* source = real ? input + (origin + (y_tap.offset * image_->w + x_tap.offset) * channels) : zeros_;
        if (joined_) {
          copies_ = std::copy_n(source, channels, copies_);
        } else {
          (*sources++)[row] = source;
        }
      }
    }
  }

  const ConvParams& params_;
  const ConvPhase& phase_;
  const float* zeros_;
  bool joined_;
  RowBlock block_;
  int64_t* offsets_ = nullptr;  // Of each segment from the window's origin, in the current image.
  float* copies_ = nullptr;

  const ConvImage* image_ = nullptr;
  int64_t output_height_ = 0;
  int64_t output_width_ = 0;
  Range interior_rows_;
  Range interior_columns_;
};

void multiply_depthwise(const RowBlock& block, const Panels& panels, Range columns, const Epilogue& epilogue) {
  StripProduct product{.segments = block.segments,
                       .weights = panels.data,
                       .panel_stride = round_up(panels.columns, panels.kernels->lanes),
                       .first_column = columns.begin,
                       .columns = columns.size(),
                       .epilogue = &epilogue};
  for (int64_t strip = 0; strip < block.strips(); ++strip) {
    product.sources = block.sources + strip * block.segments;
    product.targets = block.targets + strip;
    panels.kernels->depthwise[std::min(kStripRows, block.rows - strip * kStripRows) - 1](product);
  }
}

void convolve_phase(const PackedConv& packed, const ConvPhase& phase, std::span<const ConvImage> images,
                    const Epilogue& epilogue, Workers& workers) {
  const CellGrid grid(packed.params, images, {phase.y.first, phase.y.step}, {phase.x.first, phase.x.step});
  const int64_t groups = packed.depthwise ? 1 : packed.params.groups;
  const int64_t strips_that_fit = kMaxPixelScratch / pixel_scratch_bytes(packed, phase, kStripRows);
  const int64_t max_rows = std::clamp(strips_that_fit * kStripRows, kStripRows, kMaxBlockRows);
  // Small groups share a task, and so the cost of its pointers.
  const int64_t group_parts = std::clamp<int64_t>(groups * max_rows * phase.panels.floats() / kMaxGroupWork, 1, groups);
  const ProductSplit split(grid.count(), phase.panels, workers.size(), group_parts, max_rows);

  workers.for_each(split.tasks() * group_parts, [&](int64_t task, int worker) {
    const Range rows = split.rows(task / group_parts);
    std::array<Cell, kMaxBlockRows> pixels;
    grid.list(rows, pixels.data());
    convolve_pixels(packed, phase, std::span(pixels).first(rows.size()),
                    part_of(groups, 1, group_parts, task % group_parts), split.columns(task / group_parts), epilogue,
                    workers.scratch<std::byte>(worker, pixel_scratch_bytes(packed, phase, max_rows)));
  });
}

}  // namespace

int64_t pixel_scratch_bytes(const PackedConv& packed, const ConvPhase& phase, int64_t pixels) {
  const int64_t segments = segments_of(packed, phase);
  const int64_t copied = joins_taps(packed) ? pixels * phase.panels.depth : 0;
  return ceil_div(pixels, kStripRows) * (sizeof(StripTargets) + segments * sizeof(StripSources)) +
         segments * sizeof(int64_t) + copied * sizeof(float);
}

void convolve_pixels(const PackedConv& packed, const ConvPhase& phase, std::span<const Cell> pixels, Range groups,
                     Range columns, const Epilogue& epilogue, std::byte* scratch) {
  WindowPointers pointers(packed, phase, static_cast<int64_t>(pixels.size()), scratch);
  const RowBlock& block = pointers.fill(pixels);
  if (packed.depthwise) return multiply_depthwise(block, phase.panels, columns, epilogue);
  const int64_t inputs = packed.params.in_channels / packed.params.groups;
  for (int64_t group = groups.begin; group < groups.end; ++group) {
    Panels panels = phase.panels;
    panels.data += group * panels.floats();
    multiply_block(block, panels, columns,
                   {.epilogue = &epilogue, .source_offset = group * inputs, .target_offset = group * panels.columns});
  }
}

void direct_conv(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue,
                 Workers& workers) {
  for (const ConvPhase& phase : packed.phases) convolve_phase(packed, phase, images, epilogue, workers);
}

}  // namespace boxwright::cpu
