#include "cpu/int8/products.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/simd/dispatch.h"
#include "runtime/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/int8/products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/int8/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::integer {
namespace {

using int8::kProductRows;

/// Computes `strips` strips of kRows rows, from `first_row` on.
template <class Dot, int kRows, int kVectors>
void multiply_strips(const int8::Product& product, int64_t first_row, int64_t strips) {
  const int64_t depth = product.depth;
  const int64_t left_stride = product.left_stride;
  const int64_t sum_stride = product.sum_stride;
  const int32_t* left = product.left + first_row * left_stride;
  int32_t* out = product.sums + first_row * sum_stride;
  Upcoming upcoming(product.upcoming, first_row == 0 ? product.upcoming_bytes : 0, strips * depth);

  for (; strips > 0; --strips, left += kRows * left_stride, out += kRows * sum_stride) {
    SumTile<kRows, kVectors> tile(out, sum_stride, product.accumulate);
    const int32_t* panel = product.panel;
    int64_t word = 0;
    do {
      upcoming.step();
      Words weights[kVectors];
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load_words(panel + v * kWordLanes);
      panel += kVectors * kWordLanes;
      BOXWRIGHT_UNROLL for (int row = 0; row < kRows; ++row) {
        const Words x = broadcast_word(left + row * left_stride + word);
        BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
          tile.sums[row][v] = Dot::add_products(x, weights[v], tile.sums[row][v]);
        }
      }
    } while (++word < depth);
    tile.store();
  }
}

template <class Dot, int... kShapes>
constexpr auto list_strips(std::integer_sequence<int, kShapes...>) {
  return std::array{&multiply_strips<Dot, kShapes % kProductRows + 1, kShapes / kProductRows + 1>...};
}

template <class Dot>
void multiply(const int8::Product& product) {
  static constexpr auto kStrips = list_strips<Dot>(std::make_integer_sequence<int, kProductRows * kPanelVectors>());
  const auto* by_rows = &kStrips[(product.width / kWordLanes - 1) * kProductRows];
  const int64_t whole = product.rows / kProductRows;
  const int64_t rest = product.rows % kProductRows;
  if (whole > 0) by_rows[kProductRows - 1](product, 0, whole);
  if (rest > 0) by_rows[rest - 1](product, whole * kProductRows, 1);
}

/// With the widest vectors that a row holds. The last of a row overlaps the one before, so nothing beyond it is read.
template <class Value, uint8_t kCentre, size_t kLanes = hn::MaxLanes(hn::ScalableTag<Value>())>
void gather(const int8::Gather& copy) {
  if constexpr (kLanes > 1) {
    if (copy.length < int64_t{kLanes}) return gather<Value, kCentre, kLanes / 2>(copy);
  }
  const hn::CappedTag<Value, kLanes> tag;
  const int8::Gather local = copy;  // Or each store would have it read again.
  const int64_t last = local.length - int64_t{kLanes};
  for (int64_t row = 0; row < local.rows; ++row) {
    const uint8_t* from = local.from + row * local.from_stride;
    Value* to = reinterpret_cast<Value*>(local.to + row * local.to_stride) + local.first;
    const auto move = [&](int64_t i) HWY_ATTR {
      if constexpr (sizeof(Value) == 1) {
        hn::StoreU(hn::Xor(hn::LoadU(tag, from + i), hn::Set(tag, kCentre)), tag, to + i);
      } else {
        hn::StoreU(load_widened(tag, from + i), tag, to + i);
      }
    };
    BOXWRIGHT_NO_UNROLL for (int64_t i = 0; i < last; i += kLanes) move(i);
    move(last);
  }
}

/// A widened byte is a pair whose second value is zero.
template <class Pairs>
void depthwise(const int8::Depthwise& problem) {
  constexpr int kRows = int8::Depthwise::kRowsTogether;
  const int8::Depthwise local = problem;
  for (int64_t first_row = 0; first_row < local.rows; first_row += kRows) {
    for (int64_t next = 0; next < local.columns; next += kWordLanes) {
      const int64_t column = std::min(next, local.columns - kWordLanes);
      const int64_t channel = local.first + column;
      Words sums[kRows];
      BOXWRIGHT_UNROLL for (Words& sum : sums) sum = hn::Zero(WordTag());
      for (int64_t tap = 0; tap < local.taps; ++tap) {
        const Words weights = load_words(local.weights + tap * local.channels + channel);
        const uint8_t* const* pixels = local.pixels + tap * local.rows + first_row;
        BOXWRIGHT_UNROLL for (int row = 0; row < kRows; ++row) {
          sums[row] = Pairs::add_products(load_widened(WordTag(), pixels[row] + channel), weights, sums[row]);
        }
      }
      BOXWRIGHT_UNROLL for (int row = 0; row < kRows; ++row) {
        store_words(sums[row], local.sums + (first_row + row) * local.sum_stride + column);
      }
    }
  }
}

template <class Value, uint8_t kCentre, class Dot, class Pairs>
constexpr int8::ProductKernels kKernels{.lanes = kWordLanes,
                                        .panel_width = kPanelVectors* kWordLanes,
                                        .values_per_word = sizeof(int32_t) / sizeof(Value),
                                        .centre = kCentre,
                                        .gather = &gather<Value, kCentre>,
                                        .multiply = &multiply<Dot>,
                                        .gather_bytes = &gather<uint8_t, 0>,
                                        .multiply_pairs = &multiply<Pairs>,
                                        .depthwise = &depthwise<Pairs>};

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::integer

namespace boxwright::cpu::HWY_NAMESPACE {
const int8::ProductKernels& int8_product_kernels([[maybe_unused]] bool dot_products) {
  using namespace integer;
#if BOXWRIGHT_HAS_DOT_PRODUCTS
  if (dot_products) return kKernels<uint8_t, DotQuads::kCentre, DotQuads, DotPairs>;
#endif
  return kKernels<int16_t, 0, PlainPairs, PlainPairs>;
}
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

const int8::ProductKernels& int8::product_kernels() {
  return BOXWRIGHT_DISPATCH(int8_product_kernels)(uses_dot_products());
}

}  // namespace boxwright::cpu
#endif
