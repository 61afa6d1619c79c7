// Integer vectors, and the dot products that are all that differs between CPUs. None of them saturates.
// Include after <hwy/highway.h>, once for each target.
#if defined(BOXWRIGHT_CPU_INT8_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXWRIGHT_CPU_INT8_WORDS_INL_H
#undef BOXWRIGHT_CPU_INT8_WORDS_INL_H
#else
#define BOXWRIGHT_CPU_INT8_WORDS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::integer {

using WordTag = hn::ScalableTag<int32_t>;
using Words = hn::Vec<WordTag>;
using ShortTag = hn::ScalableTag<int16_t>;
constexpr int64_t kWordLanes = hn::MaxLanes(WordTag());
constexpr int64_t kShortLanes = hn::MaxLanes(ShortTag());

HWY_INLINE Words load_words(const int32_t* from) { return hn::LoadU(WordTag(), from); }
HWY_INLINE void store_words(Words words, int32_t* to) { hn::StoreU(words, WordTag(), to); }

/// A byte in each lane of `tag`.
template <class Tag, class Byte>
HWY_INLINE hn::Vec<Tag> load_widened(Tag tag, const Byte* from) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Byte, Tag>(), from));
}

// A panel is at least 16 columns wide where the registers allow it.
constexpr int kPanelVectors = HWY_TARGET == HWY_NEON ? 4 : 2;

/// The word may have been written as bytes or as int16 values.
HWY_INLINE Words broadcast_word(const int32_t* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::Set(WordTag(), word);
}

/// Sums that are held in registers.
template <int kRows, int kVectors>
struct SumTile {
  HWY_INLINE SumTile(int32_t* home, int64_t stride, bool accumulate) : home(home), stride(stride) {
    BOXWRIGHT_UNROLL for (int row = 0; row < kRows; ++row) {
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = accumulate ? load_words(home + row * stride + v * kWordLanes) : hn::Zero(WordTag());
      }
    }
  }

  HWY_INLINE void store() const {
    BOXWRIGHT_UNROLL for (int row = 0; row < kRows; ++row) {
      BOXWRIGHT_UNROLL for (int v = 0; v < kVectors; ++v) {
        store_words(sums[row][v], home + row * stride + v * kWordLanes);
      }
    }
  }

  int32_t* home;
  int64_t stride;
  Words sums[kRows][kVectors];
};

/// Pulls some memory into the cache, evenly over the steps of a loop.
class Upcoming {
 public:
  HWY_INLINE Upcoming(const void* start, uint32_t bytes, uint32_t steps)
      : address_(reinterpret_cast<uintptr_t>(start)), pace_((bytes + steps - 1) / steps) {}

  HWY_INLINE void step() {
    dense::prefetch_to_l2(reinterpret_cast<const void*>(address_));  // NOLINT(performance-no-int-to-ptr)
    address_ += pace_;
  }

 private:
  uintptr_t address_;  // An integer, since the last steps may point past the end.
  uintptr_t pace_;
};

/// Adds to each lane of `sum` the two products of the int16 values in that lane of `x` and of `weights`.
struct PlainPairs {
  static HWY_INLINE Words add_products(Words x, Words weights, Words sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // Given the intrinsics, GCC reorders the additions, and then spills the sums.
    Words products;
    asm("vpmaddwd %2, %1, %0" : "=v"(products.raw) : "v"(x.raw), "v"(weights.raw));
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
    return sum;
#elif HWY_TARGET == HWY_NEON
    const int32x4_t low = vmlal_s16(sum.raw, vmovn_s32(x.raw), vmovn_s32(weights.raw));
    return Words(vmlal_s16(low, vshrn_n_s32(x.raw, 16), vshrn_n_s32(weights.raw, 16)));
#else
    const Words low = hn::Mul(hn::ShiftRight<16>(hn::ShiftLeft<16>(x)), hn::ShiftRight<16>(hn::ShiftLeft<16>(weights)));
    return hn::Add(hn::Add(sum, low), hn::Mul(hn::ShiftRight<16>(x), hn::ShiftRight<16>(weights)));
#endif
  }
};

// Highway 1.0.3 has no target for these instructions. `DotQuads` adds four products of bytes: signed weights, and
// values of `x` from which kCentre has been taken. `DotPairs` does what `PlainPairs` does.
#undef BOXWRIGHT_HAS_DOT_PRODUCTS
#define BOXWRIGHT_HAS_DOT_PRODUCTS (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON)

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
#undef BOXWRIGHT_VNNI
#if HWY_TARGET == HWY_AVX2
#define BOXWRIGHT_VNNI(name) "%{vex%} " name " %2, %1, %0"  // Unasked, the assembler encodes it for AVX-512.
#else
#define BOXWRIGHT_VNNI(name) name " %2, %1, %0"
#endif

struct DotQuads {
  static constexpr uint8_t kCentre = 0;

  static HWY_INLINE Words add_products(Words x, Words weights, Words sum) {
    asm(BOXWRIGHT_VNNI("vpdpbusd") : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};

struct DotPairs {
  static HWY_INLINE Words add_products(Words x, Words weights, Words sum) {
    asm(BOXWRIGHT_VNNI("vpdpwssd") : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
  }
};
#elif HWY_TARGET == HWY_NEON
struct DotQuads {
  static constexpr uint8_t kCentre = 128;  // Both factors must be signed.

  static HWY_INLINE Words add_products(Words x, Words weights, Words sum) {
    asm(
#ifndef __ARM_FEATURE_DOTPROD  // This holds for the rest of the file, so it must not lower what the build asked for.
        ".arch armv8.2-a+dotprod\n\t"
#endif
        "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(x.raw), "w"(weights.raw));
    return sum;
  }
};

using DotPairs = PlainPairs;
#endif

}  // namespace boxwright::cpu::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
