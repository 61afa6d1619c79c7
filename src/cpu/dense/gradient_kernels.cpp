#include "cpu/dense/gradient_kernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dense/gradient_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {
namespace {

constexpr int64_t kPanelWidth = kPanelVectors * kFloatLanes;
constexpr int64_t kStepsPerPrefetch = 4;

template <int kRows, int kVectors>
HWY_INLINE void add_outer_product(const float* left, const float* right, Floats (&sums)[kRows][kVectors]) {
  Floats columns[kVectors];
  BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load(right + v * kFloatLanes);
  BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
    const Floats value = splat(left[r]);
    BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = add_product(value, columns[v], sums[r][v]);
#if HWY_ARCH_ARM_A64
    asm volatile("" ::: "memory");  // GCC would hoist later loads over this row, and spill sums to make room.
#endif
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const OuterProducts& products, int64_t row, int64_t column,
                                std::span<const float* const> upcoming) {
  const Strided<float> targets{products.sums[row] + column, products.sums.stride};
  Floats sums[kRows][kVectors];
  BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
    BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(FloatTag());
    BOXWRIGHT_UNROLL for (int64_t i = 0; i < kVectors * kFloatLanes; i += kLineFloats) prefetch_to_l2(targets[r] + i);
  }

  const int64_t left_stride = products.left.stride;
  const int64_t right_stride = products.right.stride;
  const float* left = products.left.data + row;
  const float* right = products.right.data + column;
  auto next = upcoming.begin();
  int64_t steps = products.depth;
  for (; steps >= kStepsPerPrefetch; steps -= kStepsPerPrefetch) {
    if (next != upcoming.end()) {
      BOXWRIGHT_UNROLL for (int64_t i = 0; i < kUpcomingFloats; i += kLineFloats) prefetch_to_l2(*next + i);
      ++next;
    }
    BOXWRIGHT_UNROLL for (int64_t i = 0; i < kStepsPerPrefetch; ++i, left += left_stride, right += right_stride) {
      add_outer_product(left, right, sums);
    }
  }
  BOXWRIGHT_NO_UNROLL for (; steps > 0; --steps, left += left_stride, right += right_stride) {
    add_outer_product(left, right, sums);
  }

  if (products.accumulate) {
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], load(targets[r] + v * kFloatLanes));
      }
    }
  }
  BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
    BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], targets[r] + v * kFloatLanes);
  }
}

using TileKernel = void (*)(const OuterProducts&, int64_t, int64_t, std::span<const float* const>);

template <int... kIndex>
constexpr std::array<TileKernel, sizeof...(kIndex)> list_tiles(std::integer_sequence<int, kIndex...>) {
  return {&multiply_tile<kIndex % kStripRows + 1, kIndex / kStripRows + 1>...};
}

/// Indexed by [vectors less one][rows less one].
constexpr auto kTiles = list_tiles(std::make_integer_sequence<int, kPanelVectors * kStripRows>());

void multiply(const OuterProducts& products) {
  const int64_t tiles = ceil_div(products.rows, kStripRows) * ceil_div(products.columns, kPanelWidth);
  auto upcoming = products.upcoming;
  const size_t share = ceil_div(std::ssize(upcoming), std::max<int64_t>(tiles, 1));
  for (int64_t column = 0; column < products.columns; column += kPanelWidth) {
    const int64_t vectors = std::min(kPanelWidth, products.columns - column) / kFloatLanes;
    for (int64_t row = 0; row < products.rows; row += kStripRows) {
      const auto own = upcoming.first(std::min(share, upcoming.size()));
      kTiles[(vectors - 1) * kStripRows + std::min(kStripRows, products.rows - row) - 1](products, row, column, own);
      upcoming = upcoming.subspan(own.size());
    }
  }
}

void copy(Strided<const float> from, Strided<float> to, int64_t rows, int64_t count) {
  if (!from.data) {
    for (int64_t row = 0; row < rows; ++row) std::fill_n(to[row], count, 0.0F);
  } else if (count < kFloatLanes) {
    for (int64_t row = 0; row < rows; ++row) store_first(load_first(from[row], count), to[row], count);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t next = 0; next < count; next += kFloatLanes) {
        const int64_t i = std::min(next, count - kFloatLanes);
        store(load(from[row] + i), to[row] + i);
      }
    }
  }
}

void add_products(Strided<const float> a, Strided<const float> b, int64_t rows, int64_t count, float* sums) {
  constexpr int kChains = 4;  // Enough to hide the latency of one.
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    Floats chains[kChains] = {splat(0), splat(0), splat(0), splat(0)};
    const auto add = [&](Floats& chain, int64_t row) HWY_ATTR {
      chain = hn::MulAdd(load_first(a[row] + i, count - i), load_first(b[row] + i, count - i), chain);
    };
    int64_t row = 0;
    for (; row + kChains <= rows; row += kChains) {
      BOXWRIGHT_UNROLL for (int j = 0; j < kChains; ++j) add(chains[j], row + j);
    }
    for (; row < rows; ++row) add(chains[0], row);
    store(hn::Add(load(sums + i), hn::Add(hn::Add(chains[0], chains[1]), hn::Add(chains[2], chains[3]))), sums + i);
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::dense

namespace boxwright::cpu::HWY_NAMESPACE {
constexpr GradientKernels kGradientKernels{kFloatLanes, dense::kPanelWidth, &dense::multiply, &dense::copy,
                                           &dense::add_products};
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

const GradientKernels& gradient_kernels() { return *BOXWRIGHT_DISPATCH(kGradientKernels); }

}  // namespace boxwright::cpu
#endif
