#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

namespace boxwright::testing {

/// Seeded by BOXWRIGHT_TEST_SEED, or else 0. A failure prints the seed.
class Random {
 public:
  /// In [low, high].
  int64_t integer(int64_t low, int64_t high) { return std::uniform_int_distribution<int64_t>(low, high)(engine_); }
  float real(float low = -1, float high = 1) { return std::uniform_real_distribution<float>(low, high)(engine_); }
  bool coin() { return integer(0, 1) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, static_cast<int64_t>(choices.size()) - 1)];
  }

  std::vector<float> reals(int64_t count, float low = -1, float high = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = real(low, high);
    return values;
  }

 private:
  static uint64_t seed() {
    const char* text = std::getenv("BOXWRIGHT_TEST_SEED");
    return text ? std::stoull(text) : 0;
  }

  std::mt19937_64 engine_{seed()};
  ::testing::ScopedTrace trace_{__FILE__, __LINE__, "BOXWRIGHT_TEST_SEED=" + std::to_string(seed())};
};

}  // namespace boxwright::testing
