// The sums that a strip kernel holds in registers, and their way to memory. Highway includes this once for each target.
#if defined(BOXWRIGHT_DENSE_REGISTER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXWRIGHT_DENSE_REGISTER_TILE_INL_H
#undef BOXWRIGHT_DENSE_REGISTER_TILE_INL_H
#else
#define BOXWRIGHT_DENSE_REGISTER_TILE_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/dense/epilogue-inl.h"
#include "cpu/dense/strip_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {

constexpr int64_t kWidestTile = kPanelVectors * kFloatLanes;

/// Stores `count` columns of some rows, whose `sums` lie end to end, each padded to whole vectors.
inline HWY_NOINLINE void finish_partial_tile(const StripProduct& product, int64_t row, int64_t rows, int64_t first,
                                             int64_t count, const float* sums) {
  const RowBlock& block = product.block;
  const Epilogue* epilogue = product.epilogue;
  const int64_t width = round_up(count, kFloatLanes);
  const auto with_residual = [&](Floats value, int64_t r, int64_t i, bool last) HWY_ATTR {
    if (!epilogue || epilogue->residual_last != last || !block.residual || !block.residual[row + r]) return value;
    return hn::Add(value, load_first(block.residual[row + r] + first + i, count - i));
  };
  float values[kStripRows * kWidestTile];
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    const bool has_bias = epilogue && epilogue->bias;
    const Floats bias = has_bias ? load_first(epilogue->bias + first + i, count - i) : splat(0);
    for (int64_t r = 0; r < rows; ++r) {
      Floats value = load(sums + r * width + i);
      if (product.accumulate) value = hn::Add(value, load_first(block.out[row + r] + first + i, count - i));
      value = with_residual(has_bias ? hn::Add(value, bias) : value, r, i, false);
      store(epilogue ? clamp(value, splat(epilogue->low), splat(epilogue->high)) : value, values + r * width + i);
    }
  }
  if (epilogue) activate(values, rows * width / kFloatLanes, epilogue->activation);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < count; i += kFloatLanes) {
      Floats value = with_residual(load(values + r * width + i), r, i, true);
      if (epilogue && block.gate) value = gated(value, load_first(block.gate[row + r] + first + i, count - i));
      store_first(value, block.out[row + r] + first + i, count - i);
    }
  }
}

template <int kRows, int kVectors>
struct RegisterTile {
  static constexpr int64_t kWidth = kVectors * kFloatLanes;

  Floats sums[kRows][kVectors];

  /// Calls visit(sum, its row, its first column) for each vector.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * kFloatLanes);
    }
  }

  HWY_INLINE void clear() {
    for_each([](Floats& sum, int, int64_t) BOXWRIGHT_INLINE_LAMBDA { sum = hn::Zero(FloatTag()); });
  }

  template <class Factors>
  HWY_INLINE void add_outer_product(const float* const (&rows)[kRows], int64_t index, const float* weights) {
    Floats columns[kVectors];
    BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load(weights + v * kFloatLanes);
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats value = splat(rows[r][index]);
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Factors::multiply_add(value, columns[v], sums[r][v]);
      }
#if HWY_ARCH_ARM_A64
      asm volatile("" ::: "memory");  // GCC would hoist later loads over this row, and spill sums to make room.
#endif
    }
  }

  /// Rounds exactly as `finish_partial_tile` does. The last vector of a row must hold at least one of the columns.
  HWY_INLINE void finish(const StripProduct& product, int64_t row, int64_t first, int64_t count) {
    HWY_ALIGN float spilled[kRows * kWidth];
    if (HWY_UNLIKELY(count < kWidth)) {
      spill(spilled);
      return finish_partial_tile(product, row, kRows, first, count, spilled);
    }
    const RowBlock& block = product.block;
    if (product.accumulate) add_rows(block.out + row, first);
    if (const Epilogue* epilogue = product.epilogue) {
      if (const float* bias = epilogue->bias) {
        for_each([&](Floats& sum, int, int64_t i)
                     BOXWRIGHT_INLINE_LAMBDA { sum = hn::Add(sum, load(bias + first + i)); });
      }
      if (block.residual && !epilogue->residual_last) add_rows(block.residual + row, first);
      if (epilogue->clamps()) {
        const Floats low = splat(epilogue->low);
        const Floats high = splat(epilogue->high);
        for_each([&](Floats& sum, int, int64_t) BOXWRIGHT_INLINE_LAMBDA { sum = clamp(sum, low, high); });
      }
      if (epilogue->activation != Activation::none) {
        spill(spilled);
        activate(spilled, int64_t{kRows} * kVectors, epilogue->activation);
        for_each([&](Floats& sum, int r, int64_t i) BOXWRIGHT_INLINE_LAMBDA { sum = load(spilled + r * kWidth + i); });
      }
      if (block.residual && epilogue->residual_last) add_rows(block.residual + row, first);
      if (block.gate) {
        for_each([&](Floats& sum, int r, int64_t i)
                     BOXWRIGHT_INLINE_LAMBDA { sum = gated(sum, load(block.gate[row + r] + first + i)); });
      }
    }
    float* const* targets = block.out + row;
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      float* out = targets[r] + first;
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], out + v * kFloatLanes);
    }
  }

 private:
  HWY_INLINE void add_rows(const float* const* rows, int64_t first) {
    for_each([&](Floats& sum, int r, int64_t i)
                 BOXWRIGHT_INLINE_LAMBDA { sum = hn::Add(sum, load(rows[r] + first + i)); });
  }

  HWY_INLINE void spill(float* to) {
    for_each([&](Floats& sum, int r, int64_t i) BOXWRIGHT_INLINE_LAMBDA { store(sum, to + r * kWidth + i); });
  }
};

}  // namespace boxwright::cpu::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();

#endif
