#include "cpu/kernels/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "cpu/kernels/bilinear.h"
#include "cpu/kernels/grain.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

void require_pixels(const char* op, const ImageMapping& sizes) {
  if (sizes.in.h > 0 && sizes.in.w > 0) return;
  bad_input(op, ": expected an image of at least 1x1 pixels, but got ", sizes.in.h, "x", sizes.in.w);
}

std::vector<int64_t> nearest_sources(int64_t in, int64_t out, std::optional<double> factor, bool exact,
                                     bool small_output) {
  if (small_output && !exact && (out == in || out == 2 * in)) factor = std::nullopt;
  const float step = resize_step(in, out, factor);
  std::vector<int64_t> sources(out);
  for (int64_t i = 0; i < out; ++i) {
    const auto position = static_cast<float>(i);
    const float source = !exact         ? position * step
                         : small_output ? (position + 0.5f) * step
                                        : std::max(0.f, std::fma(step, position + 0.5f, -0.5f)) + 0.5f;
    sources[i] = source < static_cast<float>(in) ? static_cast<int64_t>(source) : in - 1;
  }
  return sources;
}

template <class T>
void pick_pixels(const T* row, int64_t channels, std::span<const int64_t> columns, T* output) {
  const auto copy = [&](int64_t size) __attribute__((always_inline)) {
    for (size_t x = 0; x < columns.size(); ++x) {
      std::memcpy(output + x * size, row + columns[x] * size, size * sizeof(T));
    }
  };
  if (channels == 1) return copy(1);
  if (channels == 3) return copy(3);
  copy(channels);
}

}  // namespace

template <class T>
void resize_nearest(const T* input, T* output, const ImageMapping& sizes, bool exact, const ScaleFactors& scales,
                    Workers& workers) {
  if (sizes.empty()) return;
  require_pixels("resize_nearest", sizes);
  const bool small_output = is_small_output(sizes.out);
  const std::vector<int64_t> rows = nearest_sources(sizes.in.h, sizes.out.h, scales.h, exact, small_output);
  const std::vector<int64_t> columns = nearest_sources(sizes.in.w, sizes.out.w, scales.w, exact, small_output);
  const int64_t width = sizes.out.w * sizes.channels;
  workers.for_ranges(sizes.batch * sizes.out.h, 4 * grain_for(width), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t source = row / sizes.out.h * sizes.in.h + rows[row % sizes.out.h];
      pick_pixels(input + source * sizes.in.w * sizes.channels, sizes.channels, columns, output + row * width);
    }
  });
}

template void resize_nearest(const float*, float*, const ImageMapping&, bool, const ScaleFactors&, Workers&);
template void resize_nearest(const uint8_t*, uint8_t*, const ImageMapping&, bool, const ScaleFactors&, Workers&);

void resize_bilinear(const float* input, float* output, const ImageMapping& sizes, bool align_corners,
                     const ScaleFactors& scales, Workers& workers) {
  if (sizes.empty()) return;
  require_pixels("resize_bilinear", sizes);
  const LinearAxis down(sizes.in.h, sizes.out.h, is_small_output(sizes.out), align_corners, scales.h);
  const LinearAxis across(sizes.in.w, sizes.out.w, is_small_output(sizes.out), align_corners, scales.w);

  // Patches are tall, to share their stretched rows, and narrow, to keep those in the L1 cache.
  const Plane patch{std::min<int64_t>(64, sizes.out.h), std::min(grain_for(16 * sizes.channels), sizes.out.w)};
  const Plane grid{ceil_div(sizes.out.h, patch.h), ceil_div(sizes.out.w, patch.w)};
  const int64_t row_stride = sizes.out.w * sizes.channels;
  const int64_t grain = grain_for(patch.h * patch.w * sizes.channels);
  workers.for_ranges(sizes.batch * grid.h * grid.w, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / (grid.h * grid.w);
      const int64_t top = index / grid.w % grid.h * patch.h;
      const int64_t left = index % grid.w * patch.w;
      const BilinearPatch part{.top = top,
                               .left = left,
                               .rows = std::min(patch.h, sizes.out.h - top),
                               .columns = std::min(patch.w, sizes.out.w - left),
                               .output = output + (image * sizes.out.h + top) * row_stride + left * sizes.channels,
                               .row_stride = row_stride};
      const float* source = input + image * sizes.in.h * sizes.in.w * sizes.channels;
      sample_bilinear(source, sizes.channels, down, across, part, workers, worker);
    }
  });
}

}  // namespace boxwright::cpu
