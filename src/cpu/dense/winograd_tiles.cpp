#include "cpu/dense/winograd_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "cpu/dense/direct_conv.h"

namespace boxwright::cpu {
namespace {

// Outputs that are computed directly wait for those of the next tiles, so that one pass over the weights serves many.
constexpr int64_t kMaxDirectOutputs = 4 * kMaxTileOutputs;

}  // namespace

WinogradTiles::WinogradTiles(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
                             const Epilogue& epilogue)
    : packed_(packed),
      params_(packed.params),
      kernels_(*packed.phases[0].panels.kernels),
      form_(form),
      epilogue_(epilogue),
      zeros_(packed.zeros.as<float>()),
      reach_{-packed.phases[0].y.taps[0].offset, -packed.phases[0].x.taps[0].offset},
      grid_(CellGrid::tiles(packed.params, images, form.outputs)),
      windows_(packed, form) {}

int64_t WinogradTiles::input_row_floats() const {
  return form_.folded ? 4 * params_.in_channels + kernels_.lanes : params_.in_channels;
}

void WinogradTiles::read(Range tiles, const PointMatrices& points, TileRepairs* repairs) const {
  for (int64_t i = 0; i < tiles.size(); ++i) repairs[i] = read_tile(grid_[tiles.begin + i], points.from(0, i, 0));
}

TileInput WinogradTiles::input_of(const CellRun& tile) const {
  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  const int64_t step = form_.outputs * form_.stride;
  const int64_t pitch = params_.pitches(image).input;
  TileInput input{.image = image.input + tile.item * image.h * image.w * pitch,
                  .size = {image.h, image.w},
                  .corner = {tile.row * step - reach_.h, tile.column * step - reach_.w},
                  .outputs = {outputs.rows, outputs.columns},
                  .wanted = outputs_in({0, outputs.rows}, {0, outputs.columns}),
                  .pitch = pitch};
  if (image.wanted) {
    for_each_output(input.wanted, [&](int y, int x) {
      input.wanted &= image.wanted[outputs.pixel(y, x)] ? ~OutputSet{} : ~output_at(y, x);
    });
  }
  return input;
}

TileRepairs WinogradTiles::read_tile(const CellRun& tile, const PointMatrices& points) const {
  const TileInput input = input_of(tile);
  if (!tile.image->wanted && windows_.is_zero(input)) {
    const int64_t channels = (form_.folded ? 4 : 1) * params_.in_channels;
    for (int64_t point = 0; point < form_.points(); ++point) std::fill_n(points.from(point, 0, 0).data, channels, 0.0F);
    return {};
  }
  // Under a mask, the pixels that no wanted output reads may hold anything.
  PixelSet needed = tile.image->wanted ? windows_.read_by(input.wanted) : PixelSet();
  const PixelSet* only = tile.image->wanted ? &needed : nullptr;
  if (windows_.is_plainly_even(input, transform(input, only, points))) return {};

  const auto [repairs, narrowed] = windows_.plan(input, only);
  if (narrowed) {
    needed = windows_.read_by(input.wanted & ~repairs.blank & ~repairs.direct);
    transform(input, &needed, points);
  }
  return repairs;
}

float WinogradTiles::transform(const TileInput& tile, const PixelSet* only, const PointMatrices& points) const {
  if (form_.folded) return transform_folded(tile, only, points);
  std::array<const float*, kMaxTilePoints> pixels;
  windows_.point_at(tile, only, pixels.data());
  return form_.transform_input(pixels.data(), packed_.channel_scales.data(), params_.in_channels, points.data,
                               points.point_stride);
}

// Each line holds half of a folded pixel. Where that is less than a vector, the floats after it are transformed too,
// and their results are overwritten or never read.
float WinogradTiles::transform_folded(const TileInput& tile, const PixelSet* only, const PointMatrices& points) const {
  const int64_t channels = params_.in_channels;
  const int64_t span = windows_.span();
  const auto [top, left] = tile.corner;

  std::array<const float*, kMaxTilePixels> pixels;
  std::array<float, kMaxTilePixels * kMaxFoldedChannels + kLineFloats> padded;
  const bool whole = !only && top >= 0 && top + span <= tile.size.h && left >= 0 &&
                     (tile.size.w - left - span) * channels >= kernels_.lanes;
  if (!whole) {
    windows_.point_at(tile, only, pixels.data());
    float* next = padded.data();
    for (int64_t i = 0; i < span * span; ++i) next = std::copy_n(pixels[i], channels, next);
    std::fill_n(next, kernels_.lanes, 0.0F);
  }
  const float* origin = whole ? tile.image + (top * tile.size.w + left) * channels : padded.data();
  const int64_t line_stride = (whole ? tile.size.w : span) * channels;

  float energy = 0;
  for (int64_t half = 0; half < 2; ++half) {
    for (int64_t y = 0; y < form_.side; ++y) {
      point_at_rows(&pixels[y * form_.side], form_.side, origin + (2 * y + half) * line_stride, 2 * channels);
    }
    energy +=
        form_.transform_input(pixels.data(), packed_.channel_scales.data(), std::max(2 * channels, kernels_.lanes),
                              points.data + half * 2 * channels, points.point_stride);
  }
  return energy;
}

int64_t WinogradTiles::scratch_floats(int64_t columns) const {
  const int64_t direct = ceil_div(pixel_scratch_bytes(packed_, packed_.phases[0], kMaxDirectOutputs), sizeof(float));
  return round_up(std::max(direct, kMaxTileOutputs * round_up(columns, kernels_.lanes)), kLineFloats);
}

void WinogradTiles::write(Range tiles, Range columns, const PointMatrices& products, const TileRepairs* repairs,
                          float* scratch) const {
  const bool fused = columns.size() >= kernels_.lanes;
  std::array<CellRun, kMaxDirectOutputs> waiting;
  size_t count = 0;
  for (int64_t i = 0; i < tiles.size(); ++i) {
    const CellRun tile = grid_[tiles.begin + i];
    const float* row = products.from(0, i, 0).data;
    const bool finite = fused ? write_fused(tile, columns, row, products.point_stride, scratch)
                              : write_in_two_steps(tile, columns, row, products.point_stride, scratch);
    if (finite && repairs[i].blank != 0) write_blanks(tile, repairs[i].blank, columns);
    for_each_output(finite ? repairs[i].direct : write_evident_nans(tile, columns), [&](int y, int x) {
      waiting[count++] = {tile.image, tile.item, tile.row * form_.outputs + y, tile.column * form_.outputs + x, 1};
    });
    if (count > (i + 1 < tiles.size() ? kMaxDirectOutputs - kMaxTileOutputs : 0)) {
      convolve_pixels(packed_, packed_.phases[0], std::span(waiting).first(std::exchange(count, 0)), {0, 1}, columns,
                      epilogue_, reinterpret_cast<std::byte*>(scratch));
    }
  }
}

WinogradTiles::Outputs WinogradTiles::outputs_of(const CellRun& tile) const {
  const auto [height, width] = params_.output_size(*tile.image);
  const int64_t top = tile.row * form_.outputs;
  const int64_t left = tile.column * form_.outputs;
  return {std::min(form_.outputs, height - top), std::min(form_.outputs, width - left),
          (tile.item * height + top) * width + left, width};
}

bool WinogradTiles::write_fused(const CellRun& tile, Range columns, const float* products, int64_t point_stride,
                                float* scratch) const {
  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  TileTargets targets;
  targets.has_residual = image.residual != nullptr && !epilogue_.residual_last;
  targets.has_gate = image.gate != nullptr && !epilogue_.has_late_part();
  targets.bias = epilogue_.bias ? epilogue_.bias + columns.begin : zeros_;
  targets.low = epilogue_.low;
  targets.high = epilogue_.high;
  const Pitches pitches = params_.pitches(image);
  for (int64_t y = 0, i = 0; y < form_.outputs; ++y) {
    for (int64_t x = 0; x < form_.outputs; ++x, ++i) {
      const bool inside = y < outputs.rows && x < outputs.columns;
      const int64_t pixel = outputs.pixel(y, x);
      targets.out[i] = inside ? image.output + pixel * pitches.output + columns.begin : scratch;
      if (image.residual)
        targets.residual[i] = inside ? image.residual + pixel * pitches.residual + columns.begin : zeros_;
      if (image.gate) targets.gate[i] = inside ? image.gate + pixel * pitches.output + columns.begin : zeros_;
    }
  }
  if (!form_.transform_output(products, point_stride, columns.size(), targets)) return false;
  if (!epilogue_.has_late_part()) return true;
  const RowBlock block{.out = targets.out,
                       .residual = image.residual ? targets.residual : nullptr,
                       .gate = image.gate ? targets.gate : nullptr};
  kernels_.finish_late({.block = block, .columns = columns.size(), .epilogue = &epilogue_}, 0,
                       outputs.rows * form_.outputs);
  return true;
}

bool WinogradTiles::write_in_two_steps(const CellRun& tile, Range columns, const float* products, int64_t point_stride,
                                       float* scratch) const {
  const int64_t padded = round_up(columns.size(), kernels_.lanes);
  TileTargets sums{.bias = zeros_, .low = Epilogue().low, .high = Epilogue().high};
  for (int64_t i = 0; i < kMaxTileOutputs; ++i) sums.out[i] = scratch + i * padded;
  if (!form_.transform_output(products, point_stride, padded, sums)) return false;

  const Outputs outputs = outputs_of(tile);
  for (int64_t y = 0; y < outputs.rows; ++y) {
    for (int64_t x = 0; x < outputs.columns; ++x) {
      finish_output(*tile.image, outputs.pixel(y, x), columns, sums.out[y * form_.outputs + x]);
    }
  }
  return true;
}

void WinogradTiles::finish_output(const ConvImage& image, int64_t pixel, Range columns, const float* sums) const {
  const Pitches pitches = params_.pitches(image);
  float* out = image.output + pixel * pitches.output;
  const float* residual = image.residual ? image.residual + pixel * pitches.residual : nullptr;
  const float* gate = image.gate ? image.gate + pixel * pitches.output : nullptr;
  kernels_.finish_row(
      {.block = {.out = &out, .residual = residual ? &residual : nullptr, .gate = gate ? &gate : nullptr},
       .first_column = columns.begin,
       .columns = columns.size(),
       .epilogue = &epilogue_},
      0, sums);
}

void WinogradTiles::write_blanks(const CellRun& tile, OutputSet blanks, Range columns) const {
  const Outputs outputs = outputs_of(tile);
  for_each_output(blanks, [&](int y, int x) { finish_output(*tile.image, outputs.pixel(y, x), columns, zeros_); });
}

// One NaN in a window decides every channel. Looking at its centre keeps an image full of them fast.
OutputSet WinogradTiles::write_evident_nans(const CellRun& tile, Range columns) const {
  const TileInput input = input_of(tile);
  if (tile.image->gate) return input.wanted;
  const Outputs outputs = outputs_of(tile);
  OutputSet others = 0;
  for_each_output(input.wanted, [&](int y, int x) {
    const int64_t centre_y = input.corner.h + y * form_.stride + params_.y.kernel / 2;
    const int64_t centre_x = input.corner.w + x * form_.stride + params_.x.kernel / 2;
    if (inside(centre_y, input.size.h) && inside(centre_x, input.size.w) &&
        std::isnan(input.image[(centre_y * input.size.w + centre_x) * input.pitch])) {
      float* out = tile.image->output + outputs.pixel(y, x) * params_.pitches(*tile.image).output;
      std::fill(out + columns.begin, out + columns.end, std::numeric_limits<float>::quiet_NaN());
    } else {
      others |= output_at(y, x);
    }
  });
  return others;
}

}  // namespace boxwright::cpu
