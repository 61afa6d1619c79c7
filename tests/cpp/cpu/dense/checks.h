// Guarded buffers and the double-precision reference that the dense kernels' tests share.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "cpu/dense/epilogue.h"
#include "ir/half.h"
#include "runtime/memory.h"
#include "support/random.h"

namespace boxwright::testing {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Floats that end at an inaccessible page, so that any access past them faults, and follow a run of marks.
class FencedFloats {
 public:
  explicit FencedFloats(const std::vector<float>& values)
      : size_(static_cast<int64_t>(values.size())), bytes_(round_up((size_ + kMarks) * sizeof(float), page())) {
    mapping_ =
        static_cast<char*>(mmap(nullptr, bytes_ + page(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + bytes_, page(), PROT_NONE);
    std::fill_n(data() - kMarks, kMarks, kMark);
    std::copy(values.begin(), values.end(), data());
  }
  FencedFloats(const FencedFloats&) = delete;
  FencedFloats& operator=(const FencedFloats&) = delete;
  ~FencedFloats() {
    EXPECT_EQ(std::count(data() - kMarks, data(), kMark), kMarks) << "written before the start of a buffer";
    munmap(mapping_, bytes_ + page());
  }

  float* data() const { return reinterpret_cast<float*>(mapping_ + bytes_) - size_; }
  std::vector<float> values() const { return {data(), data() + size_}; }

  /// What an output holds before a kernel writes it.
  static std::vector<float> unwritten(int64_t size) { return std::vector<float>(size, kMark); }

 private:
  static constexpr int64_t kMarks = 64;
  static constexpr float kMark = 1e30F;

  static int64_t page() { return sysconf(_SC_PAGESIZE); }

  int64_t size_;
  int64_t bytes_;
  char* mapping_;
};

/// An exact result, and the size of the terms behind it, to which rounding errors are proportional.
struct ExactSum {
  double value = 0;
  double magnitude = 0;

  void add(double term) {
    value += term;
    magnitude += std::abs(term);
  }

  void finish(const cpu::Epilogue& epilogue, int64_t channel, const float* residual, int64_t index) {
    if (epilogue.bias) add(epilogue.bias[channel]);
    if (residual && !epilogue.residual_last) add(residual[index]);
    if (!std::isnan(value)) value = std::clamp<double>(value, epilogue.low, epilogue.high);
    if (epilogue.activation == cpu::Activation::hard_swish) value *= std::clamp(value + 3, 0.0, 6.0) / 6;
    if (epilogue.activation == cpu::Activation::silu) value /= 1 + std::exp(-value);
    if (epilogue.activation == cpu::Activation::gelu) value *= std::erfc(-value / std::sqrt(2.0)) / 2;
    if (!std::isfinite(magnitude)) magnitude = std::abs(value);  // An infinity that was clamped.
    if (residual && epilogue.residual_last) add(residual[index]);
  }
};

/// The term that a kernel adds for two factors.
inline double product_of(float a, float b, bool bfloat16) {
  return bfloat16 ? double{rounded_to(DType::bf16, a)} * rounded_to(DType::bf16, b) : double{a} * b;
}

/// Relative to the magnitude of a sum.
constexpr double kSumTolerance = 1e-6;

inline ::testing::AssertionResult matches(const std::vector<float>& actual, const std::vector<ExactSum>& expected,
                                          double tolerance, double least_magnitude = 0) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto [value, magnitude] = expected[i];
    const bool close = std::isnan(value)   ? std::isnan(actual[i])
                       : std::isinf(value) ? actual[i] == value
                                           : std::abs(actual[i] - value) <=
                                                 tolerance * std::max({magnitude, least_magnitude, std::abs(value)});
    if (!close) return ::testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << value;
  }
  return ::testing::AssertionSuccess();
}

inline bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0);
}

inline cpu::Epilogue random_epilogue(Random& random, const float* bias) {
  using cpu::Activation;
  return {random.coin() ? bias : nullptr, random.pick({-kInfinity, 0.0F, -0.5F}), random.pick({kInfinity, 6.0F, 0.75F}),
          random.pick({Activation::none, Activation::none, Activation::hard_swish, Activation::silu, Activation::gelu}),
          random.coin()};
}

/// Puts a NaN or an infinity at `count` random places.
inline void poison(std::vector<float>& values, int count, Random& random) {
  for (int i = 0; i < count && !values.empty(); ++i) {
    values[random.integer(0, static_cast<int64_t>(values.size()) - 1)] = random.pick({kNan, kInfinity, -kInfinity});
  }
}

}  // namespace boxwright::testing
