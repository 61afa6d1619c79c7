#include "cpu/dense/planar_conv.h"

#include <algorithm>
#include <array>

#include "cpu/dense/direct_conv.h"

namespace boxwright::cpu {
namespace {

// Of a task's padded rows. The more it has, the fewer are interleaved twice, but they must stay in the L2 cache.
constexpr int64_t kPaddedRowsFloats = int64_t{24} << 10;

template <int kPlanes>
void interleave(const PlanarImage& image, int64_t first, float* __restrict line) {
  const int64_t width = image.size.w;
  const int64_t area = image.size.h * width;
  const auto fill = [&](const auto& value_of) {
    for (int64_t x = 0; x < width; ++x) {
      for (int plane = 0; plane < kPlanes; ++plane) line[x * kPlanes + plane] = value_of(plane, plane * area + x);
    }
  };
  if (const float* levels = image.levels) {
    const uint8_t* bytes = static_cast<const uint8_t*>(image.planes) + first;
    fill([&](int plane, int64_t at) { return levels[plane * kByteLevels + bytes[at]]; });
  } else {
    const float* floats = static_cast<const float*>(image.planes) + first;
    fill([&](int, int64_t at) { return floats[at]; });
  }
}

/// Fills `band` with `rows` of the padded image.
void fill_band(const PlanarImage& image, int64_t planes, int64_t item, Range rows, float* band) {
  constexpr std::array kInterleavers{&interleave<1>, &interleave<2>, &interleave<3>, &interleave<4>};
  static_assert(kInterleavers.size() == kMostPlanes);
  const auto [height, width] = image.size;
  const int64_t margin = image.padding.w * planes;
  for (int64_t y = rows.begin - image.padding.h; y < rows.end - image.padding.h; ++y) {
    band = std::fill_n(band, margin, 0.0F);
    if (inside(y, height)) {
      kInterleavers[planes - 1](image, (item * planes * height + y) * width, band);
    } else {
      std::fill_n(band, width * planes, 0.0F);
    }
    band = std::fill_n(band + width * planes, margin, 0.0F);
  }
}

}  // namespace

void planar_conv(const PackedConv& packed, const PlanarImage& image, const Epilogue& epilogue, Workers& workers) {
  const ConvParams& params = packed.params;
  const ConvPhase& phase = packed.phases[0];
  const int64_t padded_width = image.size.w + 2 * image.padding.w;
  const Plane out{params.output_height(image.size.h + 2 * image.padding.h), params.output_width(padded_width)};
  if (out.h == 0 || out.w == 0) return;

  const int64_t line = padded_width * params.in_channels;
  const auto lines_for = [&](int64_t rows) {
    return (rows - 1) * params.y.stride + params.y.dilation * (params.y.kernel - 1) + 1;
  };
  const int64_t most_rows =
      std::clamp<int64_t>(kPaddedRowsFloats / (line * params.y.stride), 1, ceil_div(out.h, workers.size()));
  const int64_t bands = ceil_div(out.h, most_rows);
  const int64_t band_floats = round_up(lines_for(most_rows) * line, kLineFloats);
  const int64_t scratch_bytes =
      band_floats * int64_t{sizeof(float)} + pixel_scratch_bytes(packed, phase, kMaxBlockRows);

  workers.for_each(image.n * bands, [&](int64_t task, int worker) {
    const int64_t item = task / bands;
    const Range rows = part_of(out.h, 1, bands, task % bands);
    auto* band = reinterpret_cast<float*>(workers.scratch<std::byte>(worker, scratch_bytes));
    const int64_t top = rows.begin * params.y.stride;
    fill_band(image, params.in_channels, item, {top, top + lines_for(rows.size())}, band);

    const ConvImage padded{.input = band,
                           .output = image.output + (item * out.h + rows.begin) * out.w * params.out_channels,
                           .n = 1,
                           .h = lines_for(rows.size()),
                           .w = padded_width};
    const CellGrid grid(params, {&padded, 1}, {0, 1}, {0, 1});
    std::array<CellRun, kMaxBlockRows> runs;
    for (int64_t first = 0; first < grid.count(); first += kMaxBlockRows) {
      convolve_pixels(packed, phase, grid.list({first, std::min(first + kMaxBlockRows, grid.count())}, runs.data()),
                      {0, 1}, {0, params.out_channels}, epilogue, reinterpret_cast<std::byte*>(band + band_floats));
    }
  });
}

}  // namespace boxwright::cpu
