#include "cpu/kernels/softmax.h"

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/kernels/grain.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

/// Each stage takes several short rows, so that one's chain of dependent steps overlaps the next one's.
/// A NaN need not win the maximum: it reaches the whole row through the sum.
void softmax_rows(const float* input, float* output, int64_t rows, int64_t width) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kCachedFloats = 2048;
  const int64_t step = std::clamp<int64_t>(kCachedFloats / width, 1, kMostRows);
  std::array<float, kMostRows> notes{};  // A row's maximum, and then its sum.
  while (rows > 0) {
    const int64_t count = std::min(step, rows);
    for (int64_t row = 0; row < count; ++row) {
      Floats top = splat(kLowest);
      for_vectors(width, [&](int64_t i, auto lanes)
                             HWY_ATTR { top = hn::Max(top, load(input + row * width + i, lanes, kLowest)); });
      notes[row] = hn::GetLane(hn::MaxOfLanes(FloatTag(), top));
    }
    for (int64_t row = 0; row < count; ++row) {
      const Floats top = splat(notes[row]);
      notes[row] = static_cast<float>(sum_vectors(width, [&](int64_t i, auto lanes) HWY_ATTR {
        // The next rows arrive while these keep the core busy.
        const int64_t ahead = std::min(row + step, rows - 1) * width + i;
        __builtin_prefetch(input + ahead);
        __builtin_prefetch(output + ahead, 1);
        const Floats power = vector_exp(hn::Sub(load(input + row * width + i, lanes, kLowest), top));
        store(power, output + row * width + i, lanes);
        return power;
      }));
    }
    for (int64_t row = 0; row < count; ++row) {
      const Floats scale = splat(1 / notes[row]);
      float* own = output + row * width;
      for_vectors(width, [&](int64_t i, auto lanes)
                             HWY_ATTR { store(hn::Mul(load(own + i, lanes, 0), scale), own + i, lanes); });
    }
    rows -= count;
    input += count * width;
    output += count * width;
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void softmax(const float* input, float* output, int64_t rows, int64_t width, Workers& workers) {
  if (width == 0) return;
  const auto kernel = BOXWRIGHT_DISPATCH(softmax_rows);
  workers.for_ranges(rows, grain_for(4 * width), [&](int64_t begin, int64_t end, int) {
    kernel(input + begin * width, output + begin * width, end - begin, width);
  });
}

}  // namespace boxwright::cpu
#endif
