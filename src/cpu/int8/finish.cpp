#include "cpu/int8/finish.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/int8/finish.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/int8/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::integer {
namespace {

// Each step of the epilogue is a loop of its own over so many floats. In one loop, the steps of a vector would wait for
// each other for longer than the CPU can look ahead.
constexpr int64_t kBatchFloats = 2048;

HWY_INLINE Words load_bytes(const uint8_t* from, AllLanes) { return load_widened(WordTag(), from); }

HWY_INLINE Words load_bytes(const uint8_t* from, FirstLanes lanes) {
  uint8_t copy[kWordLanes] = {};
  std::memcpy(copy, from, lanes.count);
  return load_bytes(copy, AllLanes());
}

/// Some pixels on their way through the epilogue. It is passed by value, so that no store can be thought to change it.
struct Batch {
  float* values;  // [row, width]
  int64_t width;  // The channels, padded to whole vectors.
  int8::SumBlock block;

  /// Calls body(values, target, channel, lanes) for each vector.
  template <class Body>
  HWY_INLINE void for_each(Body body) const {
    for_vectors(block.channels, [&](int64_t column, auto lanes) HWY_ATTR {
      for (int64_t row = 0; row < block.rows; ++row) {
        body(values + row * width + column, block.targets[row], block.first_channel + column, lanes);
      }
    });
  }
};

HWY_INLINE void scale_sums(const Batch batch, const int8::Finish& finish) {
  for (int64_t column = 0; column < batch.width; column += kWordLanes) {
    const int64_t channel = batch.block.first_channel + column;
    const Words offsets = load_words(finish.offsets + channel);
    const Floats scales = load(finish.scales + channel);
    const Floats biases = load(finish.biases + channel);
#pragma GCC unroll 4
    for (int64_t row = 0; row < batch.block.rows; ++row) {
      const Words sums = hn::Add(load_words(batch.block.sums + row * batch.block.stride + column), offsets);
      store(hn::MulAdd(hn::ConvertTo(FloatTag(), sums), scales, biases), batch.values + row * batch.width + column);
    }
  }
}

HWY_NOINLINE void add_residuals(const Batch batch, const std::optional<int8::Grid>& grid) {
  if (!grid) {
    return batch.for_each([](float* values, int8::Target target, int64_t channel, auto lanes) HWY_ATTR {
      store(hn::Add(load(values), load(static_cast<const float*>(target.residual) + channel, lanes)), values);
    });
  }
  const Words zero_point = hn::Set(WordTag(), grid->zero_point);
  const Floats scale = splat(grid->scale);
  batch.for_each([&](float* values, int8::Target target, int64_t channel, auto lanes) HWY_ATTR {
    const Words bytes = load_bytes(static_cast<const uint8_t*>(target.residual) + channel, lanes);
    store(hn::MulAdd(hn::ConvertTo(FloatTag(), hn::Sub(bytes, zero_point)), scale, load(values)), values);
  });
}

HWY_INLINE void clamp_floats(float* values, int64_t count, float low, float high) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    store(dense::clamp(load(values + i), splat(low), splat(high)), values + i);
  }
}

/// Both arrays go on to a multiple of four vectors.
HWY_INLINE void round_to_bytes(const float* values, int64_t count, int8::Grid grid, uint8_t* bytes) {
  const Floats inverse_scale = splat(1 / grid.scale);
  const Floats last_step = splat(static_cast<float>(UINT8_MAX - grid.zero_point));
#if HWY_TARGET == HWY_AVX2
  // The packs saturate, and NaN and whatever is too negative convert to the least integer.
  const __m256i zero_point = _mm256_set1_epi16(static_cast<int16_t>(grid.zero_point));
  for (int64_t i = 0; i < count; i += 4 * kFloatLanes) {
    const auto steps = [&](int64_t vector) HWY_ATTR {
      return _mm256_cvtps_epi32(
          hn::Min(last_step, hn::Mul(load(values + i + vector * kFloatLanes), inverse_scale)).raw);
    };
    const __m256i packed = _mm256_packus_epi16(_mm256_adds_epi16(_mm256_packs_epi32(steps(0), steps(1)), zero_point),
                                               _mm256_adds_epi16(_mm256_packs_epi32(steps(2), steps(3)), zero_point));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes + i),
                        _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
#else
  // Adding this rounds a small float to an integer, which the low bits of the sum then hold.
  const Floats rounder = splat(0x1.8p23F);
  const Floats first_step = splat(static_cast<float>(-grid.zero_point));
  const hn::RebindToUnsigned<WordTag> bits;
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    const Floats scaled = hn::Mul(load(values + i), inverse_scale);
    const Floats steps = hn::Min(hn::IfThenElse(hn::Gt(scaled, first_step), scaled, first_step), last_step);
    const auto words =
        hn::Sub(hn::BitCast(bits, hn::Add(steps, rounder)), hn::BitCast(bits, hn::Add(first_step, rounder)));
    hn::StoreU(hn::U8FromU32(words), hn::Rebind<uint8_t, WordTag>(), bytes + i);
  }
#endif
}

/// Copies `length` bytes of each row to its target, in the largest pieces that fit. The last overlaps the one before.
template <int64_t kPiece = hn::MaxLanes(hn::ScalableTag<uint8_t>())>
void scatter_rows(const void* rows, int64_t stride, int64_t length, const int8::Target* targets, int64_t count,
                  int64_t offset) {
  if constexpr (kPiece > 1) {
    if (length < kPiece) return scatter_rows<kPiece / 2>(rows, stride, length, targets, count, offset);
  }
  const hn::CappedTag<uint8_t, kPiece> tag;
  const auto* from = static_cast<const uint8_t*>(rows);
  for (int64_t row = 0; row < count; ++row, from += stride) {
    uint8_t* to = static_cast<uint8_t*>(targets[row].output) + offset;
    BOXWRIGHT_NO_UNROLL
    for (int64_t i = 0; i < length - kPiece; i += kPiece) hn::StoreU(hn::LoadU(tag, from + i), tag, to + i);
    hn::StoreU(hn::LoadU(tag, from + length - kPiece), tag, to + length - kPiece);
  }
}

HWY_INLINE void finish_batch(const Batch batch, const int8::Finish& finish) {
  const int8::SumBlock& block = batch.block;
  const int8::Conversion& conversion = finish.conversion;
  const Epilogue& epilogue = conversion.epilogue;
  const int64_t count = block.rows * batch.width;
  const bool has_residual = block.targets[0].residual != nullptr;
  scale_sums(batch, finish);
  if (has_residual && !epilogue.residual_last) add_residuals(batch, conversion.residual);
  if (epilogue.low != -HUGE_VALF || epilogue.high != HUGE_VALF) {
    clamp_floats(batch.values, count, epilogue.low, epilogue.high);
  }
  dense::activate(batch.values, count / kFloatLanes, epilogue.activation);
  if (has_residual && epilogue.residual_last) add_residuals(batch, conversion.residual);
  if (!conversion.output) {
    constexpr int64_t kSize = sizeof(float);
    return scatter_rows(batch.values, batch.width * kSize, block.channels * kSize, block.targets, block.rows,
                        block.first_channel * kSize);
  }
  HWY_ALIGN uint8_t bytes[kBatchFloats];
  for (int64_t i = count; i % (4 * kFloatLanes) != 0; i += kFloatLanes) store(splat(0), batch.values + i);
  round_to_bytes(batch.values, count, *conversion.output, bytes);
  scatter_rows(bytes, batch.width, block.channels, block.targets, block.rows, block.first_channel);
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::integer

namespace boxwright::cpu::HWY_NAMESPACE {
void finish_int8_sums(const int8::Finish& finish, const int8::SumBlock& block) {
  HWY_ALIGN float values[integer::kBatchFloats];
  integer::Batch batch{values, round_up(block.channels, kFloatLanes), block};
  const int64_t most_rows = integer::kBatchFloats / batch.width;
  for (int64_t row = 0; row < block.rows; row += most_rows) {
    batch.block.sums = block.sums + row * block.stride;
    batch.block.targets = block.targets + row;
    batch.block.rows = std::min(most_rows, block.rows - row);
    integer::finish_batch(batch, finish);
  }
}
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void int8::prefetch_targets(const Conversion& conversion, const SumBlock& block) {
  const auto fetch = [&](auto member, int64_t size, auto prefetch) {
    for (int64_t offset = 0; offset < block.channels * size; offset += kCacheLine) {
      for (const Target& target : std::span(block.targets, block.rows)) {
        prefetch(static_cast<const std::byte*>(target.*member) + block.first_channel * size + offset);
      }
    }
  };
  fetch(&Target::output, element_bytes(conversion.output), [](const void* line) {
    HWY_STATIC_DISPATCH(dense::prefetch_to_write)(static_cast<const float*>(line));
  });
  if (!block.targets[0].residual) return;
  fetch(&Target::residual, element_bytes(conversion.residual), [](const void* line) { __builtin_prefetch(line); });
}

int8::FinishKernel int8::finish_kernel() { return BOXWRIGHT_DISPATCH(finish_int8_sums); }

}  // namespace boxwright::cpu
#endif
