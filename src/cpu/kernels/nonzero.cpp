#include "cpu/kernels/nonzero.h"

#include <bit>
#include <numeric>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/nonzero.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

using ByteTag = hn::CappedTag<uint8_t, 64>;
constexpr int64_t kByteLanes = hn::MaxLanes(ByteTag());

HWY_INLINE auto true_lanes(const uint8_t* mask) { return hn::Ne(hn::LoadU(ByteTag(), mask), hn::Zero(ByteTag())); }

int64_t count_true(const uint8_t* mask, int64_t begin, int64_t end) {
  int64_t count = 0;
  for (; begin + kByteLanes <= end; begin += kByteLanes) count += hn::CountTrue(ByteTag(), true_lanes(mask + begin));
  for (; begin < end; ++begin) count += mask[begin] != 0;
  return count;
}

void list_true(const uint8_t* mask, int64_t begin, int64_t end, int64_t* positions) {
  static_assert(std::endian::native == std::endian::little);
  for (; begin + kByteLanes <= end; begin += kByteLanes) {
    uint64_t bits = 0;
    hn::StoreMaskBits(ByteTag(), true_lanes(mask + begin), reinterpret_cast<uint8_t*>(&bits));
    for (; bits != 0; bits &= bits - 1) *positions++ = begin + std::countr_zero(bits);
  }
  for (; begin < end; ++begin) {
    if (mask[begin] != 0) *positions++ = begin;
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

constexpr int64_t kMaskChunk = 1 << 16;

Nonzero::Nonzero(const uint8_t* mask, int64_t size, Workers& workers)
    : mask_(mask), size_(size), starts_(ceil_div(size, kMaskChunk) + 1) {
  workers.for_ranges(size, kMaskChunk, [&](int64_t begin, int64_t end, int) {
    starts_[begin / kMaskChunk + 1] = BOXWRIGHT_DISPATCH(count_true)(mask, begin, end);
  });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

void Nonzero::fill(int64_t* positions, Workers& workers) const {
  workers.for_ranges(size_, kMaskChunk, [&](int64_t begin, int64_t end, int) {
    const int64_t chunk = begin / kMaskChunk;
    if (starts_[chunk] != starts_[chunk + 1])
      BOXWRIGHT_DISPATCH(list_true)(mask_, begin, end, positions + starts_[chunk]);
  });
}

}  // namespace boxwright::cpu
#endif
