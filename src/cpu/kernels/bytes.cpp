#include "cpu/kernels/bytes.h"

#include <algorithm>

#include "cpu/kernels/grain.h"
#include "cpu/kernels/sliding_axis.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

using StepTag = hn::Rebind<int32_t, FloatTag>;
using NarrowTag = hn::Rebind<uint8_t, FloatTag>;
using Steps = hn::Vec<StepTag>;  // Bytes less the zero point.

HWY_INLINE Steps load_steps(const float* from, ByteScale grid) {
  constexpr int kLastByte = 255;
  const Floats exact = hn::Mul(load(from), splat(1 / grid.scale));
  const Floats lowest = splat(static_cast<float>(-grid.zero_point));
  const Floats highest = splat(static_cast<float>(kLastByte - grid.zero_point));
  return hn::NearestInt(hn::Min(hn::IfThenElse(hn::Gt(exact, lowest), exact, lowest), highest));
}

HWY_INLINE Steps load_steps(const uint8_t* from, ByteScale grid) {
  return hn::Sub(hn::PromoteTo(StepTag(), hn::LoadU(NarrowTag(), from)), hn::Set(StepTag(), grid.zero_point));
}

HWY_INLINE void store_steps(Steps steps, ByteScale grid, float* to) {
  store(hn::Mul(hn::ConvertTo(FloatTag(), steps), splat(grid.scale)), to);
}

HWY_INLINE void store_steps(Steps steps, ByteScale grid, uint8_t* to) {
  hn::StoreU(hn::DemoteTo(NarrowTag(), hn::Add(steps, hn::Set(StepTag(), grid.zero_point))), NarrowTag(), to);
}

template <class To, class From>
HWY_INLINE void convert_on_grid(const From* input, To* output, int64_t count, ByteScale grid) {
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes) store_steps(load_steps(input + i, grid), grid, output + i);
  From rest[kFloatLanes] = {};
  To converted[kFloatLanes];
  std::copy(input + i, input + count, rest);
  store_steps(load_steps(rest, grid), grid, converted);
  std::copy_n(converted, count - i, output + i);
}

void quantize_run(const float* input, uint8_t* output, int64_t count, ByteScale grid) {
  convert_on_grid(input, output, count, grid);
}

void dequantize_run(const uint8_t* input, float* output, int64_t count, ByteScale grid) {
  convert_on_grid(input, output, count, grid);
}

void round_run(const float* input, float* output, int64_t count, ByteScale grid) {
  convert_on_grid(input, output, count, grid);
}

/// The largest of a window's pixels, in the channels from `first` that fill whole vectors. Gives the next channel.
template <class Tag>
HWY_INLINE int64_t pool_channels(Tag tag, const uint8_t* image, int64_t width, int64_t channels, Reach ys, Reach xs,
                                 int64_t first, uint8_t* pixel) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (; first + lanes <= channels; first += lanes) {
    auto largest = hn::Zero(tag);
    for (int64_t y = ys.begin; y < ys.end; y += ys.step) {
      for (int64_t x = xs.begin; x < xs.end; x += xs.step) {
        largest = hn::Max(largest, hn::LoadU(tag, image + (y * width + x) * channels + first));
      }
    }
    hn::StoreU(largest, tag, pixel + first);
  }
  return first;
}

void pool_byte_row(const uint8_t* image, int64_t channels, Reach ys, SlidingAxis across, int64_t columns,
                   uint8_t* pixel) {
  for (int64_t column = 0; column < columns; ++column, pixel += channels) {
    const Reach xs = across(column);
    int64_t done = pool_channels(hn::ScalableTag<uint8_t>(), image, across.size, channels, ys, xs, 0, pixel);
    done = pool_channels(hn::CappedTag<uint8_t, 8>(), image, across.size, channels, ys, xs, done, pixel);
    pool_channels(hn::CappedTag<uint8_t, 1>(), image, across.size, channels, ys, xs, done, pixel);
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {
namespace {

template <class From, class To>
void convert_in_parallel(void (*kernel)(const From*, To*, int64_t, ByteScale), const From* input, To* output,
                         int64_t count, ByteScale grid, Workers& workers) {
  workers.for_ranges(count, grain_for(1), [&](int64_t begin, int64_t end, int) {
    kernel(input + begin, output + begin, end - begin, grid);
  });
}

}  // namespace

void quantize(const float* input, uint8_t* output, int64_t count, ByteScale grid, Workers& workers) {
  convert_in_parallel(BOXWRIGHT_DISPATCH(quantize_run), input, output, count, grid, workers);
}

void dequantize(const uint8_t* input, float* output, int64_t count, ByteScale grid, Workers& workers) {
  convert_in_parallel(BOXWRIGHT_DISPATCH(dequantize_run), input, output, count, grid, workers);
}

void round_to_grid(const float* input, float* output, int64_t count, ByteScale grid, Workers& workers) {
  convert_in_parallel(BOXWRIGHT_DISPATCH(round_run), input, output, count, grid, workers);
}

void max_pool(const uint8_t* input, uint8_t* output, const ImageMapping& sizes, const PoolWindow& window,
              Plane dilation, Workers& workers) {
  if (sizes.empty()) return;
  const SlidingAxis down{sizes.in.h, window.kernel.h, window.stride.h, window.padding.h, dilation.h};
  const SlidingAxis across{sizes.in.w, window.kernel.w, window.stride.w, window.padding.w, dilation.w};
  const auto kernel = BOXWRIGHT_DISPATCH(pool_byte_row);
  const int64_t row_bytes = sizes.out.w * sizes.channels;
  workers.for_ranges(sizes.batch * sizes.out.h, grain_for(4 * row_bytes), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const uint8_t* image = input + row / sizes.out.h * sizes.in.h * sizes.in.w * sizes.channels;
      kernel(image, sizes.channels, down(row % sizes.out.h), across, sizes.out.w, output + row * row_bytes);
    }
  });
}

}  // namespace boxwright::cpu
#endif
