#include "cpu/dense/strip_kernels.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/simd/dispatch.h"
#include "runtime/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dense/strip_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/dense/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {
namespace {

constexpr int64_t kDepthUnroll = 4;
constexpr int64_t kPrefetchesPerRound = ceil_div(kPanelVectors * kFloatLanes, 2 * kLineFloats);

// Highway 1.0.3 has no target with the bfloat16 instructions, and only emulates them.
#if HWY_TARGET == HWY_AVX3
/// Adds to each lane of `sum` the products of that lane's pairs of bfloat16.
HWY_INLINE Floats add_pair_products(Floats a, Floats b, Floats sum) {
  auto raw = sum.raw;
  asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return Floats{raw};
}

HWY_INLINE Floats round_to_pairs(Floats first, Floats second) {
  Floats pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(first.raw), "v"(second.raw));
  return pairs;
}

HWY_NOINLINE void round_rows(const StripProduct& product, int64_t first_row, int64_t rows, float* rounded) {
  const int64_t table_rows = product.block.table_rows();
  const int64_t depth = product.depth;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t segment = 0; segment < product.segments; ++segment) {
      const float* from = product.block.sources[(product.first_segment + segment) * table_rows + first_row + row] +
                          product.source_offset;
      float* to = rounded + row * product.rounded.stride + segment * depth;
      int64_t left = 2 * depth;
      for (; left >= 2 * kFloatLanes; left -= 2 * kFloatLanes, from += 2 * kFloatLanes, to += kFloatLanes) {
        store(round_to_pairs(load(from), load(from + kFloatLanes)), to);
      }
      if (left == 0) continue;
      const Floats second = left > kFloatLanes ? load_first(from + kFloatLanes, left - kFloatLanes) : splat(0);
      store(round_to_pairs(load_first(from, left), second), to);
    }
  }
}
#endif

struct Float32Factors {
  static constexpr int64_t kValuesPerFloat = 1;

  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return add_product(a, b, sum); }

  /// The rows of one strip, as the inner loop reads them.
  class Strip {
   public:
    HWY_INLINE Strip(const StripProduct& product, int64_t row, int64_t /*rows*/)
        : product_(product),
          table_rows_(product.block.table_rows()),
          sources_(product.block.sources + product.first_segment * table_rows_ + row) {}

    HWY_INLINE int64_t segments() const { return product_.segments; }
    HWY_INLINE int64_t offset() const { return product_.source_offset; }
    HWY_INLINE int64_t depth() const { return product_.depth; }
    HWY_INLINE const float* row(int64_t segment, int index) const { return sources_[segment * table_rows_ + index]; }

   private:
    const StripProduct& product_;
    int64_t table_rows_;
    const float* const* sources_;
  };
};

#if HWY_TARGET == HWY_AVX3
struct Bfloat16Factors {
  static constexpr int64_t kValuesPerFloat = 2;

  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return add_pair_products(a, b, sum); }

  class Strip {
   public:
    HWY_INLINE Strip(const StripProduct& product, int64_t row, int64_t rows)
        : product_(product), first_(product.rounded.data + (product.rounded.keep ? row * product.rounded.stride : 0)) {
      if (!product.rounded.ready) round_rows(product, row, rows, first_);
    }

    static HWY_INLINE int64_t segments() { return 1; }
    static HWY_INLINE int64_t offset() { return 0; }
    HWY_INLINE int64_t depth() const { return product_.segments * product_.depth; }
    HWY_INLINE const float* row(int64_t /*segment*/, int index) const {
      return first_ + index * product_.rounded.stride;
    }

   private:
    const StripProduct& product_;
    float* first_;
  };
};
#endif

template <int kRows, Activation kActivation>
HWY_INLINE void finish_rows_late(const StripProduct& product, int64_t row) {
  const RowBlock& block = product.block;
  const float* const* residual = product.epilogue->residual_last && block.residual ? block.residual + row : nullptr;
  const float* const* gate = block.gate ? block.gate + row : nullptr;
  float* out[kRows];
  BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) out[r] = block.out[row + r];
  const auto finish = [&](int64_t at, int64_t count) BOXWRIGHT_INLINE_LAMBDA {
    Floats values[kRows];
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) values[r] = load_first(out[r] + at, count);
    activate(values, kActivation);
    if (residual) {
      BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) values[r] =
          hn::Add(values[r], load_first(residual[r] + at, count));
    }
    if (gate) {
      BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) values[r] = gated(values[r], load_first(gate[r] + at, count));
    }
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) store_first(values[r], out[r] + at, count);
  };
  const int64_t end = product.first_column + product.columns;
  int64_t at = product.first_column;
  for (; at + kFloatLanes <= end; at += kFloatLanes) finish(at, kFloatLanes);
  if (at < end) finish(at, end - at);
}

template <Activation kActivation>
void finish_late_with(const StripProduct& product, int64_t row, int64_t end) {
  constexpr int kTogether = kActivation == Activation::silu ? kActivatedTogether : 1;
  for (; row + kTogether <= end; row += kTogether) finish_rows_late<kTogether, kActivation>(product, row);
  for (; kTogether > 1 && row < end; ++row) finish_rows_late<1, kActivation>(product, row);
}

void finish_late(const StripProduct& product, int64_t first_row, int64_t rows) {
  if (!product.epilogue || !product.epilogue->has_late_part()) return;
  switch (product.epilogue->activation) {
    case Activation::none:
      return finish_late_with<Activation::none>(product, first_row, first_row + rows);
    case Activation::hard_swish:
      return finish_late_with<Activation::hard_swish>(product, first_row, first_row + rows);
    case Activation::silu:
      return finish_late_with<Activation::silu>(product, first_row, first_row + rows);
    case Activation::gelu:
      return finish_late_with<Activation::gelu>(product, first_row, first_row + rows);
  }
}

void finish_row(const StripProduct& product, int64_t row, const float* sums) {
  finish_columns(product, row, product.first_column, product.columns, sums);
  finish_late(product, row, 1);
}

template <int kRows, int64_t kWidth>
HWY_INLINE void prefetch_strip(const float* const* rows, int64_t first) {
  BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
    BOXWRIGHT_UNROLL for (int64_t i = 0; i < kWidth; i += kLineFloats) prefetch_to_l2(rows[r] + first + i);
  }
}

template <int kRows, int64_t kWidth>
HWY_INLINE void prefetch_targets(const RowBlock& block, int64_t row, int64_t first) {
  BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
    BOXWRIGHT_UNROLL for (int64_t i = 0; i < kWidth; i += kLineFloats)
        prefetch_to_write(block.out[row + r] + first + i);
  }
  if (block.residual) prefetch_strip<kRows, kWidth>(block.residual + row, first);
  if (block.gate) prefetch_strip<kRows, kWidth>(block.gate + row, first);
}

/// Keeps GCC from working out ahead of a loop what it leaves in a variable, which takes longer than a short loop does.
template <class T>
HWY_INLINE void hide(T& variable) {
  asm("" : "+r"(variable));
}

/// Prefetches what a later strip is the first to read.
template <int kRows>
HWY_INLINE void prefetch_fresh_sources(const StripProduct& product, const float* const* sources) {
  uint64_t fresh = product.fresh_segments;
  for (; fresh != 0; fresh &= fresh - 1) {
    const float* const* rows = sources + std::countr_zero(fresh) * product.block.table_rows() + kLookaheadRows;
    for (int64_t i = product.source_offset; i < product.source_offset + product.depth; i += kLineFloats) {
      BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) __builtin_prefetch(rows[r] + i);
    }
  }
}

/// A stream of prefetches that the inner loop drives.
struct PrefetchStream {
  HWY_INLINE PrefetchStream(const float* origin, const Prefetch& prefetch)
      : address(reinterpret_cast<const char*>(origin + prefetch.distance)), step(prefetch.step) {}

  HWY_INLINE void advance() {
    prefetch_to_l2(address);
    address += step;
    hide(address);
  }

  const char* address;
  int64_t step;
};

template <class Factors, int kRows, int kVectors>
HWY_INLINE void multiply_strip(const StripProduct& product, int64_t row) {
  constexpr int64_t kWidth = kVectors * kFloatLanes;
  const typename Factors::Strip strip(product, row, kRows);
  const float* const* sources = product.block.sources + product.first_segment * product.block.table_rows() + row;
  const int64_t share = row / kStripRows * product.weights_per_strip;
  PrefetchStream next_sources(product.segments > 0 ? sources[0] + product.source_offset : product.weights,
                              product.next_sources);
  prefetch_fresh_sources<kRows>(product, sources);
  for (int64_t panel = 0; panel * kWidth < product.columns; ++panel) {
    const int64_t first = product.first_column + panel * kWidth;
    if (product.prefetch_targets) prefetch_targets<kRows, kWidth>(product.block, row + kStripRows, first);
    const float* weights = product.weights + panel * product.panel_stride;
    PrefetchStream next_weights(weights + share, product.next_weights);

    RegisterTile<kRows, kVectors> tile;
    tile.clear();
    for (int64_t segment = 0; segment < strip.segments(); ++segment) {
      const float* rows[kRows];
      BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = strip.row(segment, r);
      int64_t index = strip.offset();
      const int64_t end = index + strip.depth();
      for (; index + kDepthUnroll <= end; index += kDepthUnroll) {
        BOXWRIGHT_UNROLL for (int64_t i = 0; i < kPrefetchesPerRound; ++i) {
          next_weights.advance();
          BOXWRIGHT_UNROLL for (int64_t j = 0; j < Factors::kValuesPerFloat; ++j) next_sources.advance();
        }
        BOXWRIGHT_UNROLL for (int64_t i = 0; i < kDepthUnroll; ++i, weights += kWidth) {
          tile.template add_outer_product<Factors>(rows, index + i, weights);
        }
        hide(index);
        hide(weights);
      }
      BOXWRIGHT_NO_UNROLL for (; index < end; ++index, weights += kWidth) {
        tile.template add_outer_product<Factors>(rows, index, weights);
        hide(index);
        hide(weights);
      }
    }
    tile.finish(product, row, first, product.columns - panel * kWidth);
  }
}

template <class Factors, int kRows, int kVectors>
void multiply_strips(const StripProduct& product, int64_t first_row, int64_t strips) {
  for (int64_t row = first_row; row < first_row + strips * kRows; row += kRows) {
    hide(row);
    multiply_strip<Factors, kRows, kVectors>(product, row);
  }
}

template <int kRows, int kVectors, bool kPartial>
HWY_INLINE void depthwise_columns(const StripProduct& product, int64_t row, int64_t first, int64_t count) {
  prefetch_targets<kRows, kVectors * kFloatLanes>(product.block, row + kLookaheadRows, first);
  RegisterTile<kRows, kVectors> tile;
  tile.clear();
  const float* const* sources = product.block.sources + row;
  const float* weights = product.weights + first;
  uint64_t fresh = product.fresh_segments;
  for (int64_t segment = 0; segment < product.segments; ++segment, fresh >>= 1) {
    if (fresh & 1) prefetch_strip<kRows, kVectors * kFloatLanes>(sources + kLookaheadRows, first);
    BOXWRIGHT_UNROLL for (int r = 0; r < kRows; ++r) {
      const float* source = sources[r] + first;
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats value = kPartial ? load_first(source, count) : load(source + v * kFloatLanes);
        tile.sums[r][v] = hn::MulAdd(value, load(weights + v * kFloatLanes), tile.sums[r][v]);
      }
    }
    sources += product.block.table_rows();
    weights += product.panel_stride;
  }
  tile.finish(product, row, first, count);
}

template <int kRows>
void depthwise_strips(const StripProduct& product, int64_t first_row, int64_t strips) {
  const int64_t end = product.first_column + product.columns;
  for (int64_t row = first_row; row < first_row + strips * kRows; row += kRows) {
    int64_t first = product.first_column;
    for (; first + 2 * kFloatLanes <= end; first += 2 * kFloatLanes) {
      depthwise_columns<kRows, 2, false>(product, row, first, 2 * kFloatLanes);
    }
    if (first + kFloatLanes <= end) {
      depthwise_columns<kRows, 1, false>(product, row, first, kFloatLanes);
      first += kFloatLanes;
    }
    if (first < end) depthwise_columns<kRows, 1, true>(product, row, first, end - first);
  }
}

template <class Factors, int kRows, int... kVectors>
constexpr void list_kernels(StripKernels& kernels, std::integer_sequence<int, kVectors...>) {
  ((kernels.multiply[kVectors][kRows - 1] = &multiply_strips<Factors, kRows, kVectors + 1>), ...);
  kernels.depthwise[kRows - 1] = &depthwise_strips<kRows>;
  if constexpr (kRows > 1) list_kernels<Factors, kRows - 1>(kernels, std::integer_sequence<int, kVectors...>());
}

template <class Factors>
constexpr StripKernels make_kernels() {
  StripKernels kernels{.lanes = kFloatLanes,
                       .panel_width = kPanelVectors * kFloatLanes,
                       .depth_per_prefetch = kDepthUnroll / kPrefetchesPerRound,
                       .values_per_float = Factors::kValuesPerFloat,
                       .finish_row = &finish_row,
                       .finish_late = &finish_late};
  list_kernels<Factors, kStripRows>(kernels, std::make_integer_sequence<int, kPanelVectors>());
  return kernels;
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::dense

namespace boxwright::cpu::HWY_NAMESPACE {
constexpr StripKernels kStripKernels = dense::make_kernels<dense::Float32Factors>();
#if HWY_TARGET == HWY_AVX3
constexpr StripKernels kBfloat16StripKernels = dense::make_kernels<dense::Bfloat16Factors>();
#endif
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

const StripKernels& strip_kernels() { return *BOXWRIGHT_DISPATCH(kStripKernels); }

const StripKernels& bfloat16_strip_kernels([[maybe_unused]] int64_t segment_length) {
#if defined(__x86_64__)
  // Intel's CPUs from Sapphire Rapids on have the instructions too, but multiply faster in float32.
  const bool faster = active_isa() == Isa::avx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
  if (faster && segment_length >= kLineFloats && segment_length % 2 == 0) return N_AVX3::kBfloat16StripKernels;
#endif
  return strip_kernels();
}

}  // namespace boxwright::cpu
#endif
