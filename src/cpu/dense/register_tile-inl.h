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

/// Stores `count` columns of one row as `RegisterTile::finish` would. `sums` is padded to whole vectors.
inline HWY_NOINLINE void finish_columns(const StripProduct& product, int64_t row, int64_t first, int64_t count,
                                        const float* sums) {
  const RowBlock& block = product.block;
  const Epilogue* epilogue = product.epilogue;
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    const auto from = [&](const float* values) HWY_ATTR { return load_first(values + first + i, count - i); };
    Floats value = load(sums + i);
    if (product.accumulate) value = hn::Add(value, from(block.out[row]));
    if (epilogue) {
      if (epilogue->bias) value = hn::Add(value, from(epilogue->bias));
      if (block.residual && !epilogue->residual_last) value = hn::Add(value, from(block.residual[row]));
      value = clamp(value, splat(epilogue->low), splat(epilogue->high));
      if (block.gate && !epilogue->has_late_part()) value = gated(value, from(block.gate[row]));
    }
    store_first(value, block.out[row] + first + i, count - i);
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

  /// Stores the sums, with all of the epilogue but its late part.
  HWY_INLINE void finish(const StripProduct& product, int64_t row, int64_t first, int64_t count) {
    if (HWY_UNLIKELY(count < kWidth)) return finish_through_memory(product, row, first, count);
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
      if (block.gate && !epilogue->has_late_part()) {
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

  HWY_INLINE void finish_through_memory(const StripProduct& product, int64_t row, int64_t first, int64_t count) {
    float rows[kRows][kWidth];
    for_each([&](Floats& sum, int r, int64_t i) BOXWRIGHT_INLINE_LAMBDA { store(sum, rows[r] + i); });
    for (int r = 0; r < kRows; ++r) finish_columns(product, row + r, first, count, rows[r]);
  }
};

}  // namespace boxwright::cpu::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();

#endif
