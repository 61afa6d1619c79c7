#include "cpu/dense/strip_kernels.h"

#include <algorithm>
#include <utility>

#include "cpu/simd/dispatch.h"
#include "runtime/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dense/strip_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {
namespace {

// The sums, one row of weights and a broadcast fill the registers: 6 x 4 + 5 of 32, or 6 x 2 + 3 of 16.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
constexpr int64_t kDepthUnroll = 4;
constexpr int64_t kPrefetchesPerRound = ceil_div(kPanelVectors * kLanes, 2 * kLineFloats);

HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

HWY_NOINLINE void finish_columns(const StripProduct& product, int64_t row, int64_t first, int64_t count,
                                 const float* sums) {
  float* out = product.targets->out[row] + first;
  const float* residual = product.targets->residual[row];
  const Epilogue* epilogue = product.epilogue;
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec value = load(sums + i);
    if (product.accumulate) value = hn::Add(value, load_first(out + i, count - i));
    if (epilogue) {
      if (epilogue->bias) value = hn::Add(value, load_first(epilogue->bias + first + i, count - i));
      if (residual) value = hn::Add(value, load_first(residual + first + i, count - i));
      value = clamp(value, splat(epilogue->low), splat(epilogue->high));
      if (epilogue->activation == Activation::hard_swish) value = hard_swish(value);
      if (epilogue->activation == Activation::silu) value = silu(value);
    }
    store_first(value, out + i, count - i);
  }
}

void finish_row(const StripProduct& product, int64_t row, const float* sums) {
  finish_columns(product, row, product.first_column, product.columns, sums);
}

template <int kRows, int kVectors>
struct RegisterTile {
  static constexpr int64_t kWidth = kVectors * kLanes;

  Vec sums[kRows][kVectors];

  HWY_INLINE void clear() {
    BOXWRIGHT_UNROLL for (auto& row : sums) { BOXWRIGHT_UNROLL for (Vec& sum : row) sum = hn::Zero(Tag()); }
  }

  HWY_INLINE void add_outer_product(const float* const (&rows)[kRows], int64_t index, const float* weights) {
    Vec columns[kVectors];
    BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load(weights + v * kLanes);
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec value = splat(rows[r][index]);
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(value, columns[v], sums[r][v]);
    }
  }

  HWY_INLINE void add_to_row(int row, const float* values) {
    BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::Add(sums[row][v], load(values + v * kLanes));
  }

  /// Rounds exactly as `finish_columns` does.
  HWY_INLINE void finish(const StripProduct& product, int64_t first, int64_t count) {
    const Epilogue* epilogue = product.epilogue;
    if (HWY_UNLIKELY(count < kWidth || (epilogue && epilogue->activation == Activation::silu))) {
      return finish_through_memory(product, first, std::min(count, kWidth));
    }
    const StripTargets& targets = *product.targets;
    if (product.accumulate) {
      BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) add_to_row(r, targets.out[r] + first);
    }
    if (epilogue) apply(*epilogue, targets, first);
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      float* out = targets.out[r] + first;
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], out + v * kLanes);
    }
  }

  HWY_INLINE void apply(const Epilogue& epilogue, const StripTargets& targets, int64_t first) {
    const Vec low = splat(epilogue.low);
    const Vec high = splat(epilogue.high);
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      if (epilogue.bias) add_to_row(r, epilogue.bias + first);
      if (targets.residual[r]) add_to_row(r, targets.residual[r] + first);
      BOXWRIGHT_UNROLL for (Vec& sum : sums[r]) sum = clamp(sum, low, high);
    }
    if (epilogue.activation != Activation::hard_swish) return;
    BOXWRIGHT_UNROLL for (auto& row : sums) { BOXWRIGHT_UNROLL for (Vec& sum : row) sum = hard_swish(sum); }
  }

  HWY_INLINE void finish_through_memory(const StripProduct& product, int64_t first, int64_t count) {
    float rows[kRows][kWidth];
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], rows[r] + v * kLanes);
    }
    for (int r = 0; r < kRows; ++r) finish_columns(product, r, first, count, rows[r]);
  }
};

template <int64_t kWidth>
HWY_INLINE void prefetch_targets(const StripTargets& targets, int64_t first) {
  BOXWRIGHT_UNROLL for (int r = 0; r < kStripRows; ++r) {
    BOXWRIGHT_UNROLL for (int64_t i = 0; i < kWidth; i += kLineFloats) {
      prefetch_to_l2(targets.out[r] + first + i);
      if (targets.residual[r]) prefetch_to_l2(targets.residual[r] + first + i);
    }
  }
}

template <int kRows, int kVectors>
void multiply_strip(const StripProduct& product) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const auto* next_source = reinterpret_cast<const char*>(product.next_sources.start);
  for (int64_t panel = 0; panel * kWidth < product.columns; ++panel) {
    const int64_t first = product.first_column + panel * kWidth;
    if (product.next_targets) prefetch_targets<kWidth>(*product.next_targets, first);
    const float* weights = product.weights + panel * product.panel_stride;
    const auto* next_weight = reinterpret_cast<const char*>(product.next_weights.start + panel * product.panel_stride);

    RegisterTile<kRows, kVectors> tile;
    tile.clear();
    for (int64_t segment = 0; segment < product.segments; ++segment) {
      const float* rows[kRows];
      BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = product.sources[segment][r];
      int64_t index = product.source_offset;
      const int64_t end = index + product.depth;
      for (; index + kDepthUnroll <= end; index += kDepthUnroll) {
        BOXWRIGHT_UNROLL for (int64_t i = 0; i < kPrefetchesPerRound; ++i) {
          prefetch_to_l2(next_weight);
          prefetch_to_l2(next_source);
          next_weight += product.next_weights.step;
          next_source += product.next_sources.step;
        }
        BOXWRIGHT_UNROLL for (int64_t i = 0; i < kDepthUnroll; ++i, weights += kWidth) {
          tile.add_outer_product(rows, index + i, weights);
        }
      }
      _Pragma("GCC unroll 1") for (; index < end; ++index, weights += kWidth) {
        tile.add_outer_product(rows, index, weights);
      }
    }
    tile.finish(product, first, product.columns - panel * kWidth);
  }
}

/// Only the last vector may be partial, and only if `kPartial`.
template <int kRows, int kVectors, bool kPartial>
HWY_INLINE void depthwise_columns(const StripProduct& product, int64_t first, int64_t count) {
  RegisterTile<kRows, kVectors> tile;
  tile.clear();
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    const float* weights = product.weights + segment * product.panel_stride + first;
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      const float* source = product.sources[segment][r] + first;
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec value = kPartial ? load_first(source, count) : load(source + v * kLanes);
        tile.sums[r][v] = hn::MulAdd(value, load(weights + v * kLanes), tile.sums[r][v]);
      }
    }
  }
  tile.finish(product, first, count);
}

template <int kRows>
void depthwise_strip(const StripProduct& product) {
  const int64_t end = product.first_column + product.columns;
  int64_t first = product.first_column;
  for (; first + 2 * kLanes <= end; first += 2 * kLanes) depthwise_columns<kRows, 2, false>(product, first, 2 * kLanes);
  for (; first < end; first += kLanes) depthwise_columns<kRows, 1, true>(product, first, std::min(kLanes, end - first));
}

template <int kRows, int... kVectors>
constexpr void list_kernels(StripKernels& kernels, std::integer_sequence<int, kVectors...>) {
  kernels.multiply[kRows - 1] = {&multiply_strip<kRows, kVectors + 1>...};
  kernels.depthwise[kRows - 1] = &depthwise_strip<kRows>;
  if constexpr (kRows > 1) list_kernels<kRows - 1>(kernels, std::integer_sequence<int, kVectors...>());
}

constexpr StripKernels make_kernels() {
  StripKernels kernels{.lanes = kLanes,
                       .panel_width = kPanelVectors * kLanes,
                       .depth_per_prefetch = kDepthUnroll / kPrefetchesPerRound,
                       .finish_row = &finish_row};
  list_kernels<kStripRows>(kernels, std::make_integer_sequence<int, kPanelVectors>());
  return kernels;
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::dense

namespace boxwright::cpu::HWY_NAMESPACE {
constexpr StripKernels kStripKernels = dense::make_kernels();
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

const StripKernels& strip_kernels() { return *BOXWRIGHT_DISPATCH(kStripKernels); }

}  // namespace boxwright::cpu
#endif
