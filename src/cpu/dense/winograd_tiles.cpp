#include "cpu/dense/winograd_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/dense/direct_conv.h"

namespace boxwright::cpu {

WinogradTiles::WinogradTiles(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
                             const Epilogue& epilogue)
    : packed_(packed),
      params_(packed.params),
      kernels_(*packed.phases[0].panels.kernels),
      form_(form),
      epilogue_(epilogue),
      zeros_(packed.zeros.as<float>()),
      reach_{-packed.phases[0].y.taps[0].offset, -packed.phases[0].x.taps[0].offset},
      grid_(CellGrid::tiles(packed.params, images, form.outputs)) {}

int64_t WinogradTiles::input_row_floats() const {
  return form_.folded ? 4 * params_.in_channels + kernels_.lanes : params_.in_channels;
}

void WinogradTiles::read(Range tiles, const PointMatrices& points) const {
  for (int64_t i = 0; i < tiles.size(); ++i) {
    const CellRun tile = grid_[tiles.begin + i];
    if (form_.folded) {
      read_folded(tile, points.from(0, i, 0).data, points.point_stride);
    } else {
      read_plain(tile, points.from(0, i, 0).data, points.point_stride);
    }
  }
}

void WinogradTiles::read_plain(const CellRun& tile, float* points, int64_t point_stride) const {
  const ConvImage& image = *tile.image;
  const int64_t channels = params_.in_channels;
  const int64_t top = tile.row * form_.outputs * form_.stride - reach_.h;
  const int64_t left = tile.column * form_.outputs * form_.stride - reach_.w;
  std::array<const float*, kMaxTilePoints> pixels;
  point_at_square(image.input + tile.item * image.h * image.w * channels, {image.h, image.w}, channels, {top, left},
                  form_.side, zeros_, pixels.data());
  if (image.wanted) {
    // The transforms would mix what the other pixels hold into every output of the tile.
    const auto needed = needed_inputs(tile);
    for (int64_t i = 0; i < form_.points(); ++i) pixels[i] = needed[i] ? pixels[i] : zeros_;
  }
  form_.transform_input(pixels.data(), channels, points, point_stride);
}

std::bitset<kMaxTilePoints> WinogradTiles::needed_inputs(const CellRun& tile) const {
  std::bitset<kMaxTilePoints> window;
  for (int64_t tap = 0; tap < form_.taps * form_.taps; ++tap)
    window.set(tap / form_.taps * form_.side + tap % form_.taps);
  const Outputs outputs = outputs_of(tile);
  const uint8_t* wanted = tile.image->wanted + outputs.first / params_.out_channels;
  std::bitset<kMaxTilePoints> needed;
  for (int64_t y = 0; y < outputs.rows; ++y, wanted += outputs.row_stride / params_.out_channels) {
    for (int64_t x = 0; x < outputs.columns; ++x) {
      if (wanted[x]) needed |= window << ((y * form_.side + x) * form_.stride);
    }
  }
  return needed;
}

// Each line holds half of a folded pixel. Where that is less than a vector, the floats after it are transformed too,
// and their results are overwritten or never read.
void WinogradTiles::read_folded(const CellRun& tile, float* points, int64_t point_stride) const {
  const ConvImage& image = *tile.image;
  const int64_t channels = params_.in_channels;
  const int64_t span = 2 * form_.side;
  const int64_t top = tile.row * form_.outputs * 2 - reach_.h;
  const int64_t left = tile.column * form_.outputs * 2 - reach_.w;
  const auto pixel_at = [&](int64_t y, int64_t x) {
    return image.input + ((tile.item * image.h + y) * image.w + x) * channels;
  };

  std::array<float, 4 * kMaxTilePoints * kMaxFoldedChannels> padded;
  const bool whole =
      top >= 0 && top + span <= image.h && left >= 0 && (image.w - left - span) * channels >= kernels_.lanes;
  if (!whole) {
    float* next = padded.data();
    for (int64_t y = top; y < top + span; ++y) {
      for (int64_t x = left; x < left + span; ++x) {
        next = std::copy_n(inside(y, image.h) && inside(x, image.w) ? pixel_at(y, x) : zeros_, channels, next);
      }
    }
    std::fill_n(next, kernels_.lanes, 0.0F);
  }
  const float* origin = whole ? pixel_at(top, left) : padded.data();
  const int64_t line_stride = (whole ? image.w : span) * channels;

  std::array<const float*, kMaxTilePoints> pixels;
  for (int64_t half = 0; half < 2; ++half) {
    for (int64_t y = 0; y < form_.side; ++y) {
      point_at_rows(&pixels[y * form_.side], form_.side, origin + (2 * y + half) * line_stride, 2 * channels);
    }
    form_.transform_input(pixels.data(), std::max(2 * channels, kernels_.lanes), points + half * 2 * channels,
                          point_stride);
  }
}

int64_t WinogradTiles::scratch_floats(int64_t columns) const {
  const int64_t direct = ceil_div(pixel_scratch_bytes(packed_, packed_.phases[0], kMaxTileOutputs), sizeof(float));
  return round_up(std::max(direct, kMaxTileOutputs * round_up(columns, kernels_.lanes)), kLineFloats);
}

void WinogradTiles::write(Range tiles, Range columns, const PointMatrices& products, float* scratch) const {
  const bool fused = epilogue_.activation == Activation::none && columns.size() >= kernels_.lanes;
  for (int64_t i = 0; i < tiles.size(); ++i) {
    const CellRun tile = grid_[tiles.begin + i];
    const float* row = products.from(0, i, 0).data;
    const bool finite = fused ? write_fused(tile, columns, row, products.point_stride, scratch)
                              : write_in_two_steps(tile, columns, row, products.point_stride, scratch);
    if (!finite) write_directly(tile, columns, scratch);
  }
}

WinogradTiles::Outputs WinogradTiles::outputs_of(const CellRun& tile) const {
  const auto [height, width] = params_.output_size(*tile.image);
  const int64_t top = tile.row * form_.outputs;
  const int64_t left = tile.column * form_.outputs;
  return {std::min(form_.outputs, height - top), std::min(form_.outputs, width - left),
          ((tile.item * height + top) * width + left) * params_.out_channels, width * params_.out_channels};
}

bool WinogradTiles::write_fused(const CellRun& tile, Range columns, const float* products, int64_t point_stride,
                                float* scratch) const {
  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  TileTargets targets;
  targets.has_residual = image.residual != nullptr;
  targets.has_gate = image.gate != nullptr;
  targets.bias = epilogue_.bias ? epilogue_.bias + columns.begin : zeros_;
  targets.low = epilogue_.low;
  targets.high = epilogue_.high;
  for (int64_t y = 0, i = 0; y < form_.outputs; ++y) {
    for (int64_t x = 0; x < form_.outputs; ++x, ++i) {
      const bool inside = y < outputs.rows && x < outputs.columns;
      const int64_t offset = outputs.first + y * outputs.row_stride + x * params_.out_channels + columns.begin;
      targets.out[i] = inside ? image.output + offset : scratch;
      targets.residual[i] = inside && image.residual ? image.residual + offset : zeros_;
      if (image.gate) targets.gate[i] = inside ? image.gate + offset : zeros_;
    }
  }
  return form_.transform_output(products, point_stride, columns.size(), targets);
}

bool WinogradTiles::write_in_two_steps(const CellRun& tile, Range columns, const float* products, int64_t point_stride,
                                       float* scratch) const {
  const int64_t padded = round_up(columns.size(), kernels_.lanes);
  TileTargets sums{.bias = zeros_, .low = Epilogue().low, .high = Epilogue().high};
  for (int64_t i = 0; i < kMaxTileOutputs; ++i) sums.out[i] = scratch + i * padded;
  if (!form_.transform_output(products, point_stride, padded, sums)) return false;

  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  float* out = nullptr;
  const float* residual = nullptr;
  const float* gate = nullptr;
  const StripProduct product{.block = {.out = &out, .residual = &residual, .gate = image.gate ? &gate : nullptr},
                             .first_column = columns.begin,
                             .columns = columns.size(),
                             .epilogue = &epilogue_};
  for (int64_t y = 0; y < outputs.rows; ++y) {
    for (int64_t x = 0; x < outputs.columns; ++x) {
      const int64_t offset = outputs.first + y * outputs.row_stride + x * params_.out_channels;
      out = image.output + offset;
      residual = image.residual ? image.residual + offset : nullptr;
      if (image.gate) gate = image.gate + offset;
      kernels_.finish_row(product, 0, sums.out[y * form_.outputs + x]);
    }
  }
  return true;
}

void WinogradTiles::write_directly(const CellRun& tile, Range columns, float* scratch) const {
  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  std::array<CellRun, kMaxTileOutputs> pixels;
  size_t count = 0;
  for (int64_t y = 0; y < outputs.rows; ++y) {
    for (int64_t x = 0; x < outputs.columns; ++x) {
      const CellRun pixel{&image, tile.item, tile.row * form_.outputs + y, tile.column * form_.outputs + x, 1};
      // One NaN in the window decides every channel. Looking at its centre keeps an image full of them fast.
      const int64_t centre_y = pixel.row * form_.stride - reach_.h + params_.y.kernel / 2;
      const int64_t centre_x = pixel.column * form_.stride - reach_.w + params_.x.kernel / 2;
      if (!image.gate && inside(centre_y, image.h) && inside(centre_x, image.w) &&
          std::isnan(image.input[((tile.item * image.h + centre_y) * image.w + centre_x) * params_.in_channels])) {
        float* out = image.output + outputs.first + y * outputs.row_stride + x * params_.out_channels;
        std::fill(out + columns.begin, out + columns.end, std::numeric_limits<float>::quiet_NaN());
      } else {
        pixels[count++] = pixel;
      }
    }
  }
  if (count == 0) return;
  convolve_pixels(packed_, packed_.phases[0], std::span(pixels).first(count), {0, 1}, columns, epilogue_,
                  reinterpret_cast<std::byte*>(scratch));
}

}  // namespace boxwright::cpu
