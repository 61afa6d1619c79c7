// float16 and bfloat16, as their bits. Narrowing rounds to the nearest, ties to even, and keeps NaN a NaN.
//
// Each case is computed for every value and then chosen by a mask, so that loops over these functions vectorise.
#pragma once

#include "ir/freestanding.h"

namespace boxwright {
namespace half_bits {

constexpr uint32_t kSign = 0x8000'0000;
constexpr uint32_t kInfinity = 0x7F80'0000;

constexpr uint32_t kDropped = 13;                 // The bits of float32's mantissa that float16 lacks.
constexpr uint32_t kRebias = (127U - 15U) << 23;  // The difference of the exponents' biases.
constexpr uint32_t kHalfSign = 0x8000;
constexpr uint32_t kHalfInfinity = 0x7C00;
constexpr uint32_t kHalfNaN = 0x7E00;
constexpr uint32_t kHalfLeastNormal = 0x0400;

constexpr uint32_t of(float value) { return bits_as<uint32_t>(value); }

constexpr uint32_t choose(bool condition, uint32_t then, uint32_t otherwise) {
  return otherwise ^ ((then ^ otherwise) & (0U - static_cast<uint32_t>(condition)));
}

/// A carry out of the mantissa raises the exponent, as it should.
constexpr uint32_t shift_to_nearest(uint32_t bits, uint32_t count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

}  // namespace half_bits

constexpr float from_bfloat16(uint16_t bits) { return bits_as<float>(uint32_t{bits} << 16); }

constexpr uint16_t to_bfloat16(float value) {
  using namespace half_bits;
  constexpr uint32_t kQuiet = 0x40;
  const uint32_t bits = of(value);
  return static_cast<uint16_t>(choose((bits & ~kSign) > kInfinity, bits >> 16 | kQuiet, shift_to_nearest(bits, 16)));
}

constexpr float from_float16(uint16_t bits) {
  using namespace half_bits;
  const uint32_t magnitude = bits & ~kHalfSign;
  const uint32_t normal = (magnitude << kDropped) + kRebias;
  const uint32_t subnormal = of(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  const uint32_t finite = choose(magnitude < kHalfLeastNormal, subnormal, normal);
  return bits_as<float>((bits & kHalfSign) << 16 | choose(magnitude >= kHalfInfinity, normal + kRebias, finite));
}

constexpr uint16_t to_float16(float value) {
  using namespace half_bits;
  const uint32_t magnitude = of(value) & ~kSign;
  const uint32_t normal = shift_to_nearest(magnitude - kRebias, kDropped);
  // The floats just above 0.5 are as far apart as float16's subnormals, so the addition does the rounding.
  const uint32_t subnormal = of(bits_as<float>(magnitude) + 0.5F) - of(0.5F);
  const uint32_t in_range = choose(magnitude < of(0x1p-14F), subnormal, normal);
  const uint32_t beyond = choose(magnitude > kInfinity, kHalfNaN, kHalfInfinity);
  return static_cast<uint16_t>((of(value) & kSign) >> 16 | choose(magnitude >= of(0x1p16F), beyond, in_range));
}

}  // namespace boxwright
