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

// An activation is a long chain of dependent instructions, so several pixels take each step together.
constexpr int kPixels = 4;

// Adding this rounds a small float to an integer, which the low bits of the sum then hold.
constexpr float kRounder = 0x1.8p23F;

using ByteTag = hn::Rebind<uint8_t, WordTag>;

HWY_INLINE Words bits_of(Floats value) { return hn::BitCast(WordTag(), value); }

/// Gives `low` for NaN.
HWY_INLINE Floats confine(Floats value, Floats low, Floats high) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  return hn::Min(hn::Max(value, low), high);  // x86 returns the second operand if either is NaN.
#else
  return hn::Min(hn::IfThenElse(hn::Gt(value, low), value, low), high);
#endif
}

/// To 4e-6, far finer than the bytes that the layer read, in half the instructions of the float32 kernels' own.
/// e^-x = 2^n 2^f with |f| <= 1/2. The fit of 2^f is exact at 0, so the last power is infinity.
HWY_INLINE Floats quick_silu(Floats x) {
  const Floats power = confine(hn::Mul(x, splat(-1.44269504F)), splat(-125), splat(128));
  const Floats rounded = hn::Add(power, splat(kRounder));
  const Floats fraction = hn::Sub(power, hn::Sub(rounded, splat(kRounder)));
  const Floats fit = polynomial(fraction, 0.00958285F, 0.0559064F, 0.240241F, 0.693124F, 1.0F);
  const Floats exponential = hn::BitCast(FloatTag(), hn::Add(bits_of(fit), hn::ShiftLeft<23>(bits_of(rounded))));
  return hn::Div(x, hn::Add(exponential, splat(1)));
}

HWY_INLINE Floats exact_gelu(Floats x) {
  return hn::Mul(hn::Mul(x, splat(0.5F)), hn::Add(vector_erf(hn::Mul(x, splat(0.70710678F))), splat(1)));
}

HWY_INLINE Words load_bytes(const uint8_t* from, AllLanes) { return load_widened(WordTag(), from); }
HWY_INLINE void store_bytes(hn::Vec<ByteTag> bytes, uint8_t* to, AllLanes) { hn::StoreU(bytes, ByteTag(), to); }

HWY_INLINE Words load_bytes(const uint8_t* from, FirstLanes lanes) {
  uint8_t copy[kWordLanes] = {};
  std::memcpy(copy, from, lanes.count);
  return load_bytes(copy, AllLanes());
}

HWY_INLINE void store_bytes(hn::Vec<ByteTag> bytes, uint8_t* to, FirstLanes lanes) {
  uint8_t copy[kWordLanes];
  store_bytes(bytes, copy, AllLanes());
  std::memcpy(to, copy, lanes.count);
}

/// A conversion's numbers as vectors, where no store of bytes can be thought to change them.
class Converter {
 public:
  HWY_INLINE Converter(const int8::Conversion& conversion, bool has_residual)
      : activation_(conversion.epilogue.activation),
        clamps_(conversion.epilogue.low != -HUGE_VALF || conversion.epilogue.high != HUGE_VALF),
        residual_first_(has_residual && !conversion.epilogue.residual_last),
        residual_last_(has_residual && conversion.epilogue.residual_last),
        residual_is_bytes_(conversion.residual.has_value()),
        output_is_bytes_(conversion.output.has_value()) {
    const int8::Grid residual = conversion.residual.value_or(int8::Grid());
    const int8::Grid output = conversion.output.value_or(int8::Grid());
    low_ = splat(conversion.epilogue.low);
    high_ = splat(conversion.epilogue.high);
    residual_scale_ = splat(residual.scale);
    residual_zero_ = hn::Set(WordTag(), residual.zero_point);
    inverse_scale_ = splat(1 / output.scale);
    first_step_ = splat(static_cast<float>(-output.zero_point));
    last_step_ = splat(static_cast<float>(UINT8_MAX - output.zero_point));
    first_step_bits_ = bits_of(hn::Add(first_step_, splat(kRounder)));
  }

  template <class Lanes>
  HWY_INLINE void finish(Floats (&values)[kPixels], const int8::Target (&targets)[kPixels], int64_t channel,
                         Lanes lanes) const {
    if (residual_first_) add_residuals(values, targets, channel, lanes);
    if (clamps_) {
      BOXWRIGHT_UNROLL for (Floats& value : values) value = dense::clamp(value, low_, high_);
    }
    if (activation_ == Activation::silu) {
      BOXWRIGHT_UNROLL for (Floats& value : values) value = quick_silu(value);
    } else if (activation_ == Activation::hard_swish) {
      BOXWRIGHT_UNROLL for (Floats& value : values) value = dense::hard_swish(value);
    } else if (activation_ == Activation::gelu) {
      BOXWRIGHT_UNROLL for (Floats& value : values) value = exact_gelu(value);
    }
    if (residual_last_) add_residuals(values, targets, channel, lanes);
    if (output_is_bytes_) {
      BOXWRIGHT_UNROLL for (int i = 0; i < kPixels; ++i) {
        store_bytes(nearest_bytes(values[i]), static_cast<uint8_t*>(targets[i].output) + channel, lanes);
      }
    } else {
      BOXWRIGHT_UNROLL for (int i = 0; i < kPixels; ++i) {
        store(values[i], static_cast<float*>(targets[i].output) + channel, lanes);
      }
    }
  }

 private:
  template <class Lanes>
  HWY_INLINE void add_residuals(Floats (&values)[kPixels], const int8::Target (&targets)[kPixels], int64_t channel,
                                Lanes lanes) const {
    if (residual_is_bytes_) {
      BOXWRIGHT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const Words bytes = load_bytes(static_cast<const uint8_t*>(targets[i].residual) + channel, lanes);
        values[i] = hn::MulAdd(hn::ConvertTo(FloatTag(), hn::Sub(bytes, residual_zero_)), residual_scale_, values[i]);
      }
    } else {
      BOXWRIGHT_UNROLL for (int i = 0; i < kPixels; ++i) {
        values[i] = hn::Add(values[i], load(static_cast<const float*>(targets[i].residual) + channel, lanes));
      }
    }
  }

  HWY_INLINE hn::Vec<ByteTag> nearest_bytes(Floats value) const {
    const Floats steps = confine(hn::Mul(value, inverse_scale_), first_step_, last_step_);
    const Words bytes = hn::Sub(bits_of(hn::Add(steps, splat(kRounder))), first_step_bits_);
    return hn::U8FromU32(hn::BitCast(hn::RebindToUnsigned<WordTag>(), bytes));
  }

  Activation activation_;
  bool clamps_, residual_first_, residual_last_, residual_is_bytes_, output_is_bytes_;
  Floats low_, high_, residual_scale_, inverse_scale_, first_step_, last_step_;
  Words residual_zero_, first_step_bits_;
};

/// The columns from `begin` to `end`, of which each vector has these `lanes`.
template <class Lanes>
HWY_NOINLINE void finish_columns(const int8::Finish& finish, const int8::SumBlock block, int64_t begin, int64_t end,
                                 Lanes lanes) {
  const Converter converter(finish.conversion, block.targets[0].residual != nullptr);
  const int32_t* offsets = finish.offsets;
  const float* scales = finish.scales;
  const float* biases = finish.biases;
  for (int64_t first_row = 0; first_row < block.rows; first_row += kPixels) {
    const int32_t* sums[kPixels];
    int8::Target targets[kPixels];
    BOXWRIGHT_UNROLL for (int i = 0; i < kPixels; ++i) {
      const int64_t row = std::min(first_row + i, block.rows - 1);  // The last row may be done several times.
      sums[i] = block.sums + row * block.stride;
      targets[i] = block.targets[row];
    }
    for (int64_t column = begin; column < end; column += kWordLanes) {
      const int64_t channel = block.first_channel + column;
      Floats values[kPixels];
      BOXWRIGHT_UNROLL for (int i = 0; i < kPixels; ++i) {
        const Words sum = hn::Add(load_words(sums[i] + column), load_words(offsets + channel));
        values[i] = hn::MulAdd(hn::ConvertTo(FloatTag(), sum), load(scales + channel), load(biases + channel));
      }
      converter.finish(values, targets, channel, lanes);
    }
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::integer

namespace boxwright::cpu::HWY_NAMESPACE {
void finish_int8_sums(const int8::Finish& finish, const int8::SumBlock& block) {
  const int64_t rest = block.channels % integer::kWordLanes;
  const int64_t whole = block.channels - rest;
  if (whole > 0) integer::finish_columns(finish, block, 0, whole, AllLanes());
  if (rest > 0) integer::finish_columns(finish, block, whole, block.channels, FirstLanes{rest});
}
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

int8::FinishKernel int8::finish_kernel() { return BOXWRIGHT_DISPATCH(finish_int8_sums); }

}  // namespace boxwright::cpu
#endif
