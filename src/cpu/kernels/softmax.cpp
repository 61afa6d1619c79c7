#include "cpu/kernels/softmax.h"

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

/// A NaN need not win the maximum: it reaches the whole row through the sum.
void softmax_row(const float* input, float* output, int64_t width) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  Floats top = splat(kLowest);
  for_vectors(width, [&](int64_t i, auto lanes) HWY_ATTR { top = hn::Max(top, load(input + i, lanes, kLowest)); });
  top = hn::MaxOfLanes(FloatTag(), top);

  const double sum = sum_vectors(width, [&](int64_t i, auto lanes) HWY_ATTR {
    const Floats power = vector_exp(hn::Sub(load(input + i, lanes, kLowest), top));
    store(power, output + i, lanes);
    return power;
  });
  const float scale = 1 / static_cast<float>(sum);
  for (int64_t i = 0; i < width; ++i) output[i] *= scale;
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void softmax(const float* input, float* output, int64_t rows, int64_t width, Workers& workers) {
  if (width == 0) return;
  const auto kernel = BOXWRIGHT_DISPATCH(softmax_row);
  workers.for_ranges(rows, grain_for(4 * width), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) kernel(input + row * width, output + row * width, width);
  });
}

}  // namespace boxwright::cpu
#endif
