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

/// A row is whole vectors and then a last one, which ends where the row does and may overlap them. `LastLanes` is only
/// partial for a row that is shorter than a vector.
template <class LastLanes>
class Row {
 public:
  Row(int64_t width, float scale, LastLanes lanes)
      : whole_((width - 1) / kFloatLanes * kFloatLanes),
        last_(std::max<int64_t>(width - kFloatLanes, 0)),
        present_(std::min(width, kFloatLanes)),
        scale_(scale),
        lanes_(lanes) {}

  /// A NaN need not win the maximum: it reaches the whole row through the sum.
  HWY_INLINE float maximum(const float* input) const {
    Floats top = scaled_last(input);
    for (int64_t i = 0; i < whole_; i += kFloatLanes) top = hn::Max(top, scaled(input + i));
    return hn::GetLane(hn::MaxOfLanes(FloatTag(), top));
  }

  /// Gives their sum. The row that is `ahead` floats on arrives while this one keeps the core busy.
  HWY_INLINE float write_powers(const float* input, float maximum, float* output, int64_t ahead) const {
    constexpr int64_t kRun = 32 * kFloatLanes;  // Added as floats; the runs are added as doubles.
    const Floats top = splat(maximum);
    const Floats last = vector_exp(hn::Sub(scaled_last(input), top));
    Floats sum = hn::IfThenZeroElse(hn::FirstN(FloatTag(), whole_ - last_), last);
    double total = 0;
    int64_t i = 0;
    do {
      for (const int64_t stop = std::min(i + kRun, whole_); i < stop; i += kFloatLanes) {
        __builtin_prefetch(input + ahead + i);
        __builtin_prefetch(output + ahead + i, 1);
        const Floats power = vector_exp(hn::Sub(scaled(input + i), top));
        store(power, output + i);
        sum = hn::Add(sum, power);
      }
      total += hn::GetLane(hn::SumOfLanes(FloatTag(), sum));
      sum = splat(0);
    } while (i < whole_);
    store(last, output + last_, lanes_);
    return static_cast<float>(total);
  }

  HWY_INLINE void write_below_maximum(const float* input, float* output) const {
    const Floats top = splat(maximum(input));
    const Floats last = hn::Sub(scaled_last(input), top);
    for (int64_t i = 0; i < whole_; i += kFloatLanes) store(hn::Sub(scaled(input + i), top), output + i);
    store(last, output + last_, lanes_);
  }

  HWY_INLINE float sum(const float* row) const {
    Floats sum = hn::IfThenZeroElse(hn::FirstN(FloatTag(), whole_ - last_), load(row + last_, lanes_));
    for (int64_t i = 0; i < whole_; i += kFloatLanes) sum = hn::Add(sum, load(row + i));
    return hn::GetLane(hn::SumOfLanes(FloatTag(), sum));
  }

  HWY_INLINE void multiply(float* row, float factor) const {
    const Floats last = hn::Mul(load(row + last_, lanes_), splat(factor));
    for (int64_t i = 0; i < whole_; i += kFloatLanes) store(hn::Mul(load(row + i), splat(factor)), row + i);
    store(last, row + last_, lanes_);
  }

 private:
  HWY_INLINE Floats scaled(const float* from) const { return hn::Mul(load(from), splat(scale_)); }

  HWY_INLINE Floats scaled_last(const float* row) const {
    return hn::IfThenElse(hn::FirstN(FloatTag(), present_), hn::Mul(load(row + last_, lanes_), splat(scale_)),
                          splat(-std::numeric_limits<float>::infinity()));
  }

  int64_t whole_;  // The floats in the whole vectors.
  int64_t last_;
  int64_t present_;
  float scale_;
  LastLanes lanes_;
};

/// Each stage takes several rows, so that one's chain of dependent steps overlaps the next one's.
void in_stages(const float* input, float* output, int64_t rows, int64_t width, const Row<AllLanes> form) {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kCachedFloats = 2048;
  const int64_t step = std::clamp<int64_t>(kCachedFloats / width, 1, kMostRows);
  std::array<float, kMostRows> notes{};  // A row's maximum, and then its sum.
  while (rows > 0) {
    const int64_t count = std::min(step, rows);
    for (int64_t row = 0; row < count; ++row) notes[row] = form.maximum(input + row * width);
    for (int64_t row = 0; row < count; ++row) {
      const int64_t ahead = std::min(step, rows - 1 - row) * width;
      notes[row] = form.write_powers(input + row * width, notes[row], output + row * width, ahead);
    }
    for (int64_t row = 0; row < count; ++row) form.multiply(output + row * width, 1 / notes[row]);
    rows -= count;
    input += count * width;
    output += count * width;
  }
}

/// Rows of a few vectors share one run of exponentials, which then has no gaps and no ends to see to.
template <class LastLanes>
void of_short_rows(const float* input, float* output, int64_t rows, int64_t width, const Row<LastLanes> form) {
  constexpr int64_t kRowsTogether = 64;
  std::array<float, kRowsTogether> sums{};
  for (int64_t first = 0; first < rows; first += kRowsTogether) {
    const int64_t count = std::min(kRowsTogether, rows - first);
    float* block = output + first * width;
    for (int64_t row = 0; row < count; ++row)
      form.write_below_maximum(input + (first + row) * width, block + row * width);
    for_vectors(count * width,
                [&](int64_t i, auto lanes) HWY_ATTR { store(vector_exp(load(block + i, lanes)), block + i, lanes); });
    for (int64_t row = 0; row < count; ++row) sums[row] = form.sum(block + row * width);
    for (float& sum : sums) sum = 1 / sum;
    for (int64_t row = 0; row < count; ++row) form.multiply(block + row * width, sums[row]);
  }
}

void softmax_rows(const float* input, float* output, int64_t rows, int64_t width, float scale) {
  constexpr int64_t kLongestShortRow = 64;
  if (width < kFloatLanes) return of_short_rows(input, output, rows, width, Row(width, scale, FirstLanes{width}));
  if (width <= kLongestShortRow) return of_short_rows(input, output, rows, width, Row(width, scale, AllLanes{}));
  in_stages(input, output, rows, width, Row(width, scale, AllLanes{}));
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void softmax(const float* input, float* output, int64_t rows, int64_t width, float scale, Workers& workers) {
  if (width == 0) return;
  const auto kernel = BOXWRIGHT_DISPATCH(softmax_rows);
  workers.for_ranges(rows, grain_for(4 * width), [&](int64_t begin, int64_t end, int) {
    kernel(input + begin * width, output + begin * width, end - begin, width, scale);
  });
}

}  // namespace boxwright::cpu
#endif
