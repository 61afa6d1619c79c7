#include "cpu/int8/small_bytes.h"

#include <cstring>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/int8/small_bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/int8/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::integer {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

using int8::kUnitWords;
using Shorts = hn::Vec<ShortTag>;

/// The sums of two neighbouring products of unsigned bytes and signed ones.
HWY_INLINE Shorts short_sums(Words x, Words weights) {
  Shorts sums;
  asm("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"(x.raw), "v"(weights.raw));
  return sums;
}

/// Adds the two shorts of each lane to `sum`.
HWY_INLINE Words add_shorts(Shorts shorts, Words sum) {
  HWY_ALIGN static constexpr auto kOnes = [] {
    std::array<int16_t, kShortLanes> ones{};
    ones.fill(1);
    return ones;
  }();
  // The ones stay in memory, since no register is left for them.
  asm("vpmaddwd %1, %0, %0" : "+v"(shorts.raw) : "m"(kOnes));
  asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(shorts.raw));
  return sum;
}

/// A bit for each unit of a vector in which kTogether products might not fit in a short.
template <int kTogether>
HWY_INLINE uint64_t find_large(const int32_t* from) {
  const hn::ScalableTag<uint64_t> units;
  Shorts sums = short_sums(load_words(from), hn::Set(WordTag(), 0x01010101));
  if constexpr (kTogether == 4) {
    sums = hn::Add(sums, hn::BitCast(ShortTag(), hn::ShiftRight<32>(hn::BitCast(units, sums))));
  }
  const Shorts too_much = hn::VecFromMask(ShortTag(), hn::Gt(sums, hn::Set(ShortTag(), INT16_MAX / INT8_MAX)));
  uint8_t bits[8] = {};
  hn::StoreMaskBits(units, hn::Ne(hn::BitCast(units, too_much), hn::Zero(units)), bits);
  return bits[0];
}

template <int kTogether, int kVectors>
void multiply_small_strips(const int8::Product& product) {
  constexpr int kRows = int8::kSmallByteRows;
  constexpr int64_t kWidth = kVectors * kWordLanes;
  const int8::Product local = product;
  const int64_t strips = (local.rows + kRows - 1) / kRows;
  Upcoming upcoming(local.upcoming, local.upcoming_bytes, strips * local.depth / kUnitWords);
  for (int64_t strip = 0; strip < strips; ++strip) {
    const int32_t* left = local.left + strip * kRows * local.left_stride;
    SumTile<kRows, kVectors> tile(local.sums + strip * kRows * local.sum_stride, local.sum_stride, local.accumulate);
    const int32_t* panel = local.panel;
    int64_t word = 0;
    do {
      upcoming.step();
      Words weights[kUnitWords * kVectors];
      BOXWRIGHT_UNROLL for (int i = 0; i < kUnitWords * kVectors; ++i) weights[i] = load_words(panel + i * kWordLanes);
      panel += kUnitWords * kWidth;
      BOXWRIGHT_UNROLL for (int row = 0; row < kRows; ++row) {
        const Words first = broadcast_word(left + row * local.left_stride + word);
        const Words second = broadcast_word(left + row * local.left_stride + word + 1);
        BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Shorts a = short_sums(first, weights[v]);
          const Shorts b = short_sums(second, weights[kVectors + v]);
          Words& sum = tile.sums[row][v];
          sum = kTogether == 4 ? add_shorts(hn::Add(a, b), sum) : add_shorts(b, add_shorts(a, sum));
        }
      }
    } while ((word += kUnitWords) < local.depth);
    tile.store();
  }
}

template <int kTogether>
void multiply_small(const int8::Product& product) {
  static_assert(kPanelVectors == 2);
  (product.width == kWordLanes ? multiply_small_strips<kTogether, 1> : multiply_small_strips<kTogether, 2>)(product);
}

template <int kTogether>
std::optional<int8::SmallRows> take_large(int32_t* left, int64_t rows, int64_t depth, std::span<int8::LargeUnit> room) {
  size_t count = 0;
  int64_t row = 0;
  for (int64_t first = 0; first < rows * depth; first += kWordLanes) {
    for (uint64_t large = find_large<kTogether>(left + first); large != 0; large &= large - 1) {
      if (count == room.size()) return std::nullopt;
      const int64_t word = first + __builtin_ctzll(large) * kUnitWords;
      while (word >= (row + 1) * depth) ++row;
      int8::LargeUnit& unit = room[count++];
      unit.row = static_cast<int32_t>(row);
      unit.first_word = static_cast<int32_t>(word - row * depth);
      std::memcpy(unit.words.data(), left + word, sizeof unit.words);
      std::memset(left + word, 0, sizeof unit.words);
    }
  }
  return int8::SmallRows{&multiply_small<kTogether>, room.first(count)};
}

/// A sample of the vectors tells which rule is the fastest, if either beats widening.
std::optional<int8::SmallRows> set_aside(int32_t* left, int64_t rows, int64_t depth, std::span<int8::LargeUnit> room) {
  constexpr int64_t kSampleStep = 11 * kWordLanes;
  // What either rule saves on so many units, one large unit costs.
  constexpr int64_t kUnitsToRepayPairs = 12;
  constexpr int64_t kUnitsToRepayFours = 25;
  store_words(hn::Zero(WordTag()), left + rows * depth);
  int64_t units = 0, large_pairs = 0, large_fours = 0;
  for (int64_t first = 0; first < rows * depth; first += kSampleStep, units += kWordLanes / kUnitWords) {
    large_pairs += __builtin_popcountll(find_large<2>(left + first));
    large_fours += __builtin_popcountll(find_large<4>(left + first));
  }
  if (large_pairs * kUnitsToRepayPairs > units) return std::nullopt;
  const bool by_fours = (large_fours - large_pairs) * kUnitsToRepayFours <= units;
  return (by_fours ? take_large<4> : take_large<2>)(left, rows, depth, room);
}

/// With every other byte, each short holds a single product.
void add_large(std::span<const int8::LargeUnit> units, const int32_t* panel, int64_t width, int32_t* sums,
               int64_t sum_stride) {
  const Words even = hn::Set(WordTag(), 0x00FF00FF);
  for (const int8::LargeUnit unit : units) {
    int32_t* row = sums + unit.row * sum_stride;
    BOXWRIGHT_NO_UNROLL for (int64_t column = 0; column < width; column += kWordLanes) {
      Words sum = hn::Zero(WordTag());
      BOXWRIGHT_UNROLL for (int i = 0; i < kUnitWords; ++i) {
        const Words x = hn::Set(WordTag(), unit.words[i]);
        const Words weights = load_words(panel + (unit.first_word + i) * width + column);
        sum = add_shorts(short_sums(hn::And(even, x), weights), sum);
        sum = add_shorts(short_sums(hn::AndNot(even, x), weights), sum);
      }
      store_words(hn::Add(sum, load_words(row + column)), row + column);
    }
  }
}

constexpr int8::SmallByteKernels kSmallByteKernels{&set_aside, &add_large};

}  // namespace

constexpr const int8::SmallByteKernels* kSmallKernels = &kSmallByteKernels;
#else
constexpr const int8::SmallByteKernels* kSmallKernels = nullptr;
#endif
}  // namespace boxwright::cpu::HWY_NAMESPACE::integer

namespace boxwright::cpu::HWY_NAMESPACE {
const int8::SmallByteKernels* int8_small_byte_kernels() { return integer::kSmallKernels; }
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

const int8::SmallByteKernels* int8::small_byte_kernels() {
  return uses_dot_products() ? nullptr : BOXWRIGHT_DISPATCH(int8_small_byte_kernels)();
}

}  // namespace boxwright::cpu
#endif
