#include "cpu/dense/winograd_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/dense/direct_conv.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kLineFloats = kCacheLine / sizeof(float);

/// Rounds up to an odd number of cache lines.
int64_t odd_lines(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

}  // namespace

PointMatrices::PointMatrices(int64_t tiles, int64_t channels)
    : row_stride(odd_lines(channels)), point_stride(odd_lines(tiles * row_stride)) {}

WinogradTiles::WinogradTiles(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
                             const Epilogue& epilogue)
    : packed_(packed),
      params_(packed.params),
      kernels_(*packed.phases[0].panels.kernels),
      form_(form),
      epilogue_(epilogue),
      zeros_(packed.zeros.as<float>()),
      grid_(packed.params, images, {0, form.outputs}, {0, form.outputs}) {}

void WinogradTiles::read(Range tiles, const PointMatrices& points, int64_t first_row) const {
  const int64_t channels = params_.in_channels;
  std::array<const float*, kMaxTilePoints> pixels;
  for (int64_t i = 0; i < tiles.size(); ++i) {
    Cell tile;
    grid_.list({tiles.begin + i, tiles.begin + i + 1}, &tile);
    const ConvImage& image = *tile.image;
    const int64_t top = tile.row * form_.outputs * form_.stride - params_.y.padding;
    const int64_t left = tile.column * form_.outputs * form_.stride - params_.x.padding;
    const float** pixel = pixels.data();
    for (int64_t y = top; y < top + form_.side; ++y) {
      for (int64_t x = left; x < left + form_.side; ++x) {
        const bool inside = y >= 0 && y < image.h && x >= 0 && x < image.w;
        *pixel++ = inside ? image.input + ((tile.item * image.h + y) * image.w + x) * channels : zeros_;
      }
    }
    form_.transform_input(pixels.data(), channels, points.row(0, first_row + i), points.point_stride);
  }
}

int64_t WinogradTiles::scratch_floats(int64_t columns) const {
  const int64_t direct = ceil_div(pixel_scratch_bytes(packed_, packed_.phases[0], kMaxTileOutputs), sizeof(float));
  return round_up(std::max(direct, kMaxTileOutputs * round_up(columns, kernels_.lanes)), kLineFloats);
}

void WinogradTiles::write(Range tiles, Range columns, const PointMatrices& products, int64_t first_row,
                          float* scratch) const {
  const bool fused = epilogue_.activation == Activation::none && columns.size() >= kernels_.lanes;
  for (int64_t i = 0; i < tiles.size(); ++i) {
    Cell tile;
    grid_.list({tiles.begin + i, tiles.begin + i + 1}, &tile);
    const float* row = products.row(0, first_row + i);
    const bool finite = fused ? write_fused(tile, columns, row, products.point_stride, scratch)
                              : write_in_two_steps(tile, columns, row, products.point_stride, scratch);
    if (!finite) write_directly(tile, columns, scratch);
  }
}

WinogradTiles::Outputs WinogradTiles::outputs_of(const Cell& tile) const {
  const int64_t height = params_.output_height(tile.image->h);
  const int64_t width = params_.output_width(tile.image->w);
  const int64_t top = tile.row * form_.outputs;
  const int64_t left = tile.column * form_.outputs;
  return {std::min(form_.outputs, height - top), std::min(form_.outputs, width - left),
          ((tile.item * height + top) * width + left) * params_.out_channels, width * params_.out_channels};
}

bool WinogradTiles::write_fused(const Cell& tile, Range columns, const float* products, int64_t point_stride,
                                float* scratch) const {
  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  TileTargets targets;
  targets.has_residual = image.residual != nullptr;
  targets.bias = epilogue_.bias ? epilogue_.bias + columns.begin : zeros_;
  targets.low = epilogue_.low;
  targets.high = epilogue_.high;
  for (int64_t y = 0, i = 0; y < form_.outputs; ++y) {
    for (int64_t x = 0; x < form_.outputs; ++x, ++i) {
      const bool inside = y < outputs.rows && x < outputs.columns;
      const int64_t offset = outputs.first + y * outputs.row_stride + x * params_.out_channels + columns.begin;
      targets.out[i] = inside ? image.output + offset : scratch;
      targets.residual[i] = inside && image.residual ? image.residual + offset : zeros_;
    }
  }
  return form_.transform_output(products, point_stride, columns.size(), targets);
}

bool WinogradTiles::write_in_two_steps(const Cell& tile, Range columns, const float* products, int64_t point_stride,
                                       float* scratch) const {
  const int64_t padded = round_up(columns.size(), kernels_.lanes);
  TileTargets sums{.bias = zeros_, .low = Epilogue().low, .high = Epilogue().high};
  for (int64_t i = 0; i < kMaxTileOutputs; ++i) sums.out[i] = scratch + i * padded;
  if (!form_.transform_output(products, point_stride, padded, sums)) return false;

  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  StripTargets targets{};
  const StripProduct product{
      .targets = &targets, .first_column = columns.begin, .columns = columns.size(), .epilogue = &epilogue_};
  for (int64_t y = 0; y < outputs.rows; ++y) {
    for (int64_t x = 0; x < outputs.columns; ++x) {
      const int64_t offset = outputs.first + y * outputs.row_stride + x * params_.out_channels;
      targets.out[0] = image.output + offset;
      targets.residual[0] = image.residual ? image.residual + offset : nullptr;
      kernels_.finish_row(product, 0, sums.out[y * form_.outputs + x]);
    }
  }
  return true;
}

void WinogradTiles::write_directly(const Cell& tile, Range columns, float* scratch) const {
  const ConvImage& image = *tile.image;
  const Outputs outputs = outputs_of(tile);
  std::array<Cell, kMaxTileOutputs> pixels;
  size_t count = 0;
  for (int64_t y = 0; y < outputs.rows; ++y) {
    for (int64_t x = 0; x < outputs.columns; ++x) {
      const Cell pixel{&image, tile.item, tile.row * form_.outputs + y, tile.column * form_.outputs + x};
      // One NaN in the window decides every channel. Looking at its centre keeps an image full of them fast.
      const int64_t centre_y = pixel.row * form_.stride - params_.y.padding + 1;
      const int64_t centre_x = pixel.column * form_.stride - params_.x.padding + 1;
      if (centre_y >= 0 && centre_y < image.h && centre_x >= 0 && centre_x < image.w &&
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
