#include "cpu/int8/call.h"

#include <algorithm>

namespace boxwright::cpu::int8 {
namespace {

std::vector<ConvImage> outlines_of(const ConvParams& params, std::span<const Image> images) {
  std::vector<ConvImage> outlines(images.size());
  std::ranges::transform(images, outlines.begin(), [&](const Image& image) {
    return ConvImage{.n = image.n,
                     .wanted = image.wanted,
                     .size = Plane{params.output_height(image.h), params.output_width(image.w)}};
  });
  return outlines;
}

}  // namespace

Cells::Cells(const ConvParams& params, std::span<const Image> images, int64_t side)
    : images_(images), outlines_(outlines_of(params, images)), grid_(CellGrid::tiles(params, outlines_, side)) {}

TaskSplit::TaskSplit(Extent rows, int64_t most_rows, Extent columns, int threads)
    : rows_(rows), columns_(columns), row_parts_(ceil_div(rows.count, most_rows)) {
  if (row_parts_ == 0) return;
  // Each part of the columns prepares its rows anew, so they are cut only if there are too few rows.
  column_parts_ = std::clamp<int64_t>(threads / row_parts_, 1, ceil_div(columns.count, columns.unit));
  row_parts_ = std::min(round_up(row_parts_, ceil_div(threads, column_parts_)), ceil_div(rows.count, rows.unit));
}

Call::Call(const Weights& weights, const Conversion& conversion, int32_t centre, Workers& workers)
    : weights(weights), workers(workers) {
  const int64_t channels = weights.params.out_channels;
  const int64_t stride = round_up(channels + weights.kernels->lanes, kLineFloats);
  const int64_t padding_bytes = weights.params.x.kernel * weights.params.in_channels;
  auto* offsets = workers.shared_scratch<int32_t>(3 * stride + ceil_div(padding_bytes, sizeof(int32_t)));
  auto* scales = reinterpret_cast<float*>(offsets + stride);
  float* biases = scales + stride;
  auto* padding = reinterpret_cast<uint8_t*>(biases + stride);

  std::fill_n(offsets, stride, 0);
  std::fill_n(scales, 2 * stride, 0.0F);
  const Grid input = conversion.input;
  for (int64_t channel = 0; channel < channels; ++channel) {
    offsets[channel] = (centre - input.zero_point) * weights.totals[channel];
    scales[channel] = input.scale * weights.scales[channel];
  }
  if (conversion.epilogue.bias) std::copy_n(conversion.epilogue.bias, channels, biases);
  std::fill_n(padding, padding_bytes, static_cast<uint8_t>(input.zero_point));
  finish_ = {offsets, scales, biases, conversion};
  padding_ = padding;
}

void Call::point_at(const Image& image, int64_t pixel, int64_t count, Target* targets) const {
  const int64_t output_step = image.output_pitch * element_bytes(finish_.conversion.output);
  const int64_t residual_step = image.residual ? image.residual_pitch * element_bytes(finish_.conversion.residual) : 0;
  auto* output = static_cast<std::byte*>(image.output);
  const auto* residual = static_cast<const std::byte*>(image.residual);
  for (int64_t i = 0; i < count; ++i) {
    targets[i] = {output + (pixel + i) * output_step, residual + (pixel + i) * residual_step};
  }
}

}  // namespace boxwright::cpu::int8
