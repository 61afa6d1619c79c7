// A task owns a band of the input's rows, and visits in order every window that reaches into it. Winners are found
// again rather than kept from the forward pass.
#include <algorithm>
#include <limits>
#include <span>

#include "cpu/kernels/grain.h"
#include "cpu/kernels/pool.h"
#include "cpu/kernels/sliding_axis.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/pool_gradient.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

/// Adds one pixel of `gradient` to the winners among `taps`, where their offsets lie in [begin, end).
void credit_winners(const float* input, std::span<const int64_t> taps, const float* gradient, float* output,
                    int64_t begin, int64_t end, int64_t channels) {
  const hn::RebindToSigned<FloatTag> integers;
  for_vectors(channels, [&](int64_t c, auto lanes) HWY_ATTR {
    Floats best = splat(-std::numeric_limits<float>::infinity());
    auto winner = hn::Zero(integers);
    for (int tap = 0; tap < std::ssize(taps); ++tap) {
      const Floats value = load(input + taps[tap] + c, lanes);
      const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
      best = hn::IfThenElse(wins, value, best);
      winner = hn::IfThenElse(hn::RebindMask(integers, wins), hn::Set(integers, tap), winner);
    }
    const Floats credit = load(gradient + c, lanes);
    for (int tap = 0; tap < std::ssize(taps); ++tap) {
      if (taps[tap] < begin || taps[tap] >= end) continue;
      float* total = output + taps[tap] + c;
      const auto won = hn::RebindMask(FloatTag(), hn::Eq(winner, hn::Set(integers, tap)));
      store(hn::Add(load(total, lanes), hn::IfThenElseZero(won, credit)), total, lanes);
    }
  });
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void max_pool_gradient(const float* input, const float* output_gradient, float* input_gradient,
                       const ImageMapping& sizes, const PoolWindow& window, Plane dilation, Workers& workers) {
  constexpr int64_t kWindowsPerBand = 4;  // Those that straddle two bands are searched twice.
  const SlidingAxis down{sizes.in.h, window.kernel.h, window.stride.h, window.padding.h, dilation.h};
  const SlidingAxis across{sizes.in.w, window.kernel.w, window.stride.w, window.padding.w, dilation.w};
  const int64_t line = sizes.in.w * sizes.channels;
  if (line == 0) return;
  const int64_t band = std::max(kWindowsPerBand * window.kernel.h * dilation.h, grain_for(line));
  const int64_t bands = ceil_div(sizes.in.h, band);
  const auto credit = BOXWRIGHT_DISPATCH(credit_winners);

  workers.for_each(sizes.batch * bands, [&](int64_t task, int worker) {
    const int64_t n = task / bands;
    const int64_t top = task % bands * band;
    const int64_t bottom = std::min(top + band, sizes.in.h);
    const float* image = input + n * sizes.in.h * line;
    float* totals = input_gradient + n * sizes.in.h * line;
    std::fill(totals + top * line, totals + bottom * line, 0.0f);

    auto* taps = workers.scratch<int64_t>(worker, down.longest() * across.longest());
    for (int64_t row = 0; row < sizes.out.h; ++row) {
      const Reach ys = down(row);
      if (ys.end <= top || ys.begin >= bottom) continue;
      workers.poll(worker);
      for (int64_t column = 0; column < sizes.out.w; ++column) {
        const Reach xs = across(column);
        size_t count = 0;
        for (int64_t y = ys.begin; y < ys.end; y += ys.step) {
          for (int64_t x = xs.begin; x < xs.end; x += xs.step) taps[count++] = y * line + x * sizes.channels;
        }
        const float* pixel = output_gradient + ((n * sizes.out.h + row) * sizes.out.w + column) * sizes.channels;
        credit(image, {taps, count}, pixel, totals, top * line, bottom * line, sizes.channels);
      }
    }
  });
}

}  // namespace boxwright::cpu
#endif
