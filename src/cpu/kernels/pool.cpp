#include "cpu/kernels/pool.h"

#include <algorithm>
#include <array>
#include <span>

#include "cpu/kernels/grain.h"
#include "cpu/kernels/sliding_axis.h"
#include "cpu/kernels/taps.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

struct AdaptiveAxis {
  int64_t size, outputs;

  Reach operator()(int64_t output) const { return {output * size / outputs, ceil_div((output + 1) * size, outputs)}; }

  int64_t longest() const { return size / outputs + 2; }
};

/// Calls emit(taps, padded area, output pixel) for each window.
template <class Axis, class Emit>
void for_windows(const float* input, float* output, const ImageMapping& sizes, Axis down, Axis across, Workers& workers,
                 Emit emit) {
  const int64_t most_taps = down.longest() * across.longest();
  const int64_t pixels = sizes.batch * sizes.out.h * sizes.out.w;
  workers.for_ranges(pixels, grain_for(most_taps * sizes.channels / 4), [&](int64_t pixel, int64_t end, int worker) {
    Tap* taps = workers.scratch<Tap>(worker, most_taps);
    for (int64_t row = pixel / sizes.out.w; pixel < end; ++row) {
      const float* image = input + row / sizes.out.h * sizes.in.h * sizes.in.w * sizes.channels;
      const Reach ys = down(row % sizes.out.h);
      for (int64_t column = pixel - row * sizes.out.w; column < sizes.out.w && pixel < end; ++column, ++pixel) {
        const Reach xs = across(column);
        size_t count = 0;
        for (int64_t y = ys.begin; y < ys.end; y += ys.step) {
          for (int64_t x = xs.begin; x < xs.end; x += xs.step) {
            taps[count++] = {image + (y * sizes.in.w + x) * sizes.channels, 1};
          }
        }
        emit(std::span(taps, count), ys.padded * xs.padded, output + pixel * sizes.channels);
      }
    }
  });
}

template <class Emit>
void for_sliding_windows(const float* input, float* output, const ImageMapping& sizes, const PoolWindow& window,
                         Plane dilation, Workers& workers, Emit emit) {
  const SlidingAxis down{sizes.in.h, window.kernel.h, window.stride.h, window.padding.h, dilation.h};
  const SlidingAxis across{sizes.in.w, window.kernel.w, window.stride.w, window.padding.w, dilation.w};
  for_windows(input, output, sizes, down, across, workers, emit);
}

/// One window leaves too few tasks and too long a float sum. So short runs of pixels are summed apart, and those
/// sums are added up in float64.
void global_avg_pool(const float* input, float* output, const ImageMapping& sizes, Workers& workers) {
  constexpr int64_t kRun = 32;
  const int64_t channels = sizes.channels;
  const int64_t pixels = sizes.in.h * sizes.in.w;
  const int64_t runs = ceil_div(pixels, kRun);
  float* sums = workers.shared_scratch<float>(sizes.batch * runs * channels);
  const auto mean = tap_kernels().weighted_mean;
  workers.for_ranges(sizes.batch * runs, grain_for(kRun * channels / 4), [&](int64_t begin, int64_t end, int) {
    std::array<Tap, kRun> taps;
    for (int64_t run = begin; run < end; ++run) {
      const int64_t first = run % runs * kRun;
      const int64_t count = std::min(kRun, pixels - first);
      for (int64_t i = 0; i < count; ++i) taps[i] = {input + (run / runs * pixels + first + i) * channels, 1};
      mean(std::span(taps).first(count), 1, sums + run * channels, channels);
    }
  });
  workers.for_ranges(sizes.batch, grain_for(runs * channels), [&](int64_t begin, int64_t end, int worker) {
    const std::span totals(workers.scratch<double>(worker, channels), channels);
    for (int64_t item = begin; item < end; ++item) {
      std::ranges::fill(totals, 0);
      for (const float* sum = sums + item * runs * channels; sum < sums + (item + 1) * runs * channels;
           sum += channels) {
        std::transform(totals.begin(), totals.end(), sum, totals.begin(), std::plus());
      }
      std::ranges::transform(totals, output + item * channels, [count = static_cast<double>(pixels)](double total) {
        return static_cast<float>(total / count);
      });
    }
  });
}

}  // namespace

void max_pool(const float* input, float* output, const ImageMapping& sizes, const PoolWindow& window, Plane dilation,
              Workers& workers) {
  if (sizes.empty()) return;
  const auto maximum = tap_kernels().maximum;
  for_sliding_windows(input, output, sizes, window, dilation, workers,
                      [&](std::span<const Tap> taps, int64_t, float* pixel) { maximum(taps, pixel, sizes.channels); });
}

void avg_pool(const float* input, float* output, const ImageMapping& sizes, const PoolWindow& window,
              bool count_include_pad, std::optional<int64_t> divisor_override, Workers& workers) {
  if (divisor_override == 0) bad_input("avg_pool: expected a nonzero divisor_override, but got 0");
  if (sizes.empty()) return;
  const auto mean = tap_kernels().weighted_mean;
  const auto emit = [&](std::span<const Tap> taps, int64_t padded_area, float* pixel) {
    const int64_t divisor = divisor_override.value_or(count_include_pad ? padded_area : std::ssize(taps));
    mean(taps, taps.empty() ? 1 : static_cast<float>(divisor), pixel, sizes.channels);
  };
  for_sliding_windows(input, output, sizes, window, {1, 1}, workers, emit);
}

void adaptive_avg_pool(const float* input, float* output, const ImageMapping& sizes, Workers& workers) {
  if (sizes.empty()) return;
  if (sizes.out.h == 1 && sizes.out.w == 1) return global_avg_pool(input, output, sizes, workers);
  const auto mean = tap_kernels().weighted_mean;
  for_windows(input, output, sizes, AdaptiveAxis{sizes.in.h, sizes.out.h}, AdaptiveAxis{sizes.in.w, sizes.out.w},
              workers, [&](std::span<const Tap> taps, int64_t, float* pixel) {
                mean(taps, static_cast<float>(taps.size()), pixel, sizes.channels);
              });
}

}  // namespace boxwright::cpu
