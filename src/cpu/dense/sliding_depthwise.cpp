#include "cpu/dense/sliding_depthwise.h"

#include <algorithm>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dense/sliding_depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/dense/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace dense {
namespace {

constexpr int64_t kPrefetchedLines = 4;

template <int kTaps, int kStride, int kVectors>
HWY_INLINE void slide_strip(const StripProduct& product, int64_t row, int64_t first, int64_t count) {
  const int64_t inputs = sliding_inputs(product.block.rows, kTaps, kStride);
  // A strip has more streams than the hardware prefetcher follows. Earlier rows have read all but the window's last.
  const float* const* fresh = product.block.sources + (product.segments - 1) * inputs + row * kStride + kTaps - kStride;
  const int64_t ahead = first + kPrefetchedLines * kLineFloats;
  BOXWRIGHT_UNROLL for (int x = 0; x < kStripRows * kStride; ++x) __builtin_prefetch(fresh[x] + ahead);
  BOXWRIGHT_UNROLL for (int r = 0; r < kStripRows; ++r) prefetch_to_write(product.block.out[row + r] + ahead);

  RegisterTile<kStripRows, kVectors> tile;
  tile.clear();
  BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
    const int64_t column = first + v * kFloatLanes;
    const float* const* pixels = product.block.sources + row * kStride;
    const float* weights = product.weights + column;
    BOXWRIGHT_NO_UNROLL for (int64_t segment = 0; segment < product.segments; ++segment, pixels += inputs) {
      Floats taps[kTaps];
      BOXWRIGHT_UNROLL for (int tap = 0; tap < kTaps; ++tap, weights += product.panel_stride) taps[tap] = load(weights);
      BOXWRIGHT_UNROLL for (int x = 0; x < (kStripRows - 1) * kStride + kTaps; ++x) {
        const Floats value = load(pixels[x] + column);
        BOXWRIGHT_UNROLL for (int r = 0; r < kStripRows; ++r) {
          const int tap = x - r * kStride;
          if (tap >= 0 && tap < kTaps) tile.sums[r][v] = add_product(value, taps[tap], tile.sums[r][v]);
        }
      }
    }
  }
  tile.finish(product, row, first, count);
}

// A last strip or vector that would be partial steps back, and repeats some outputs.
template <int kTaps, int kStride>
void slide(const StripProduct& product) {
  const int64_t end = product.first_column + product.columns;
  for (int64_t next = 0; next < product.block.rows; next += kStripRows) {
    const int64_t row = std::min(next, product.block.rows - kStripRows);
    int64_t first = product.first_column;
    for (; first + 2 * kFloatLanes <= end; first += 2 * kFloatLanes) {
      slide_strip<kTaps, kStride, 2>(product, row, first, 2 * kFloatLanes);
    }
    for (; first < end; first += kFloatLanes) {
      slide_strip<kTaps, kStride, 1>(product, row, std::min(first, end - kFloatLanes), kFloatLanes);
    }
  }
}

}  // namespace
}  // namespace dense

SlidingKernel find_sliding_kernel(int64_t taps, int64_t stride) {
  if (kPortableTarget || stride > 2) return nullptr;
  if (taps == 3) return stride == 1 ? &dense::slide<3, 1> : &dense::slide<3, 2>;
  if (taps == 5) return stride == 1 ? &dense::slide<5, 1> : &dense::slide<5, 2>;
  return taps == 7 && stride == 1 ? &dense::slide<7, 1> : nullptr;
}

}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

SlidingKernel sliding_kernel(const ConvParams& params) {
  if (params.transposed || params.x.dilation != 1) return nullptr;
  return BOXWRIGHT_DISPATCH(find_sliding_kernel)(params.x.kernel, params.x.stride);
}

}  // namespace boxwright::cpu
#endif
