#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "cpu/kernels/images.h"
#include "ir/error.h"
#include "support/kernel_test.h"

namespace boxwright::cpu::checks {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Runs kernel(output, workers) on `team` and on one thread, expects the same bits, and returns them.
template <class T = float, class Kernel>
std::vector<T> output_of(int64_t size, Workers& team, Kernel kernel, T initial = 77) {
  Workers alone(1);
  std::vector<T> output(size, initial);
  std::vector<T> serial(size, initial);
  kernel(output.data(), team);
  kernel(serial.data(), alone);
  EXPECT_TRUE(size == 0 || std::memcmp(output.data(), serial.data(), size * sizeof(T)) == 0) << "threads changed it";
  return output;
}

/// Within `tolerance` times the larger of 1 and the expected size. NaN matches NaN.
template <class Got, class Expected = Got>
::testing::AssertionResult matches(const std::vector<Got>& got, const std::vector<Expected>& expected,
                                   double tolerance = 0) {
  if (got.size() != expected.size()) return ::testing::AssertionFailure() << got.size() << " != " << expected.size();
  for (size_t i = 0; i < got.size(); ++i) {
    const double a = got[i];
    const double b = expected[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (std::isfinite(b) && std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b))) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
  }
  return ::testing::AssertionSuccess();
}

/// The message of the error that `action` must throw.
template <class Action>
std::string error_of(Action action, ErrorKind kind = ErrorKind::input) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind, kind);
    return error.what();
  }
  return "no error";
}

/// A random NHWC batch, and the output size that a test then picks for it.
struct RandomImages {
  RandomImages(testing::Random& random, int64_t longest_side) {
    sizes.batch = random.pick({0, 1, 1, 1, 2, 3});
    sizes.channels = random.pick({0, 1, 1, 3, 3, 8, 21, 107});
    sizes.in = {random.integer(1, longest_side), random.integer(1, longest_side)};
    values = random.reals(sizes.batch * sizes.in.h * sizes.in.w * sizes.channels);
  }

  float at(int64_t n, int64_t y, int64_t x, int64_t c) const {
    return values[((n * sizes.in.h + y) * sizes.in.w + x) * sizes.channels + c];
  }

  /// Lists element(n, y, x, c) over the output.
  template <class Element>
  std::vector<double> tabulate(Element element) const {
    std::vector<double> output;
    for (int64_t n = 0; n < sizes.batch; ++n) {
      for (int64_t pixel = 0; pixel < sizes.out.h * sizes.out.w; ++pixel) {
        for (int64_t c = 0; c < sizes.channels; ++c) {
          output.push_back(element(n, pixel / sizes.out.w, pixel % sizes.out.w, c));
        }
      }
    }
    return output;
  }

  /// Checks kernel(output, workers) against element(n, y, x, c).
  template <class Kernel, class Element>
  ::testing::AssertionResult check(Workers& workers, double tolerance, Kernel kernel, Element element) const {
    const std::vector<double> expected = tabulate(element);
    return matches(output_of(std::ssize(expected), workers, kernel), expected, tolerance);
  }

  ImageMapping sizes;
  std::vector<float> values;
};

/// Interpolates pixel(y, x) at a point, which is first moved inside the image.
template <class Pixel>
double interpolate(double y, double x, Plane size, Pixel pixel) {
  y = std::clamp<double>(y, 0, size.h - 1);
  x = std::clamp<double>(x, 0, size.w - 1);
  double sum = 0;
  for (auto row = static_cast<int64_t>(y); row < y + 1; ++row) {
    for (auto column = static_cast<int64_t>(x); column < x + 1; ++column) {
      sum += (1 - std::abs(y - row)) * (1 - std::abs(x - column)) * pixel(row, column);
    }
  }
  return sum;
}

/// Interpolates pixel(y, x) at a point, with zeros around the image.
template <class Pixel>
double interpolate_among_zeros(double y, double x, Plane size, Pixel pixel) {
  const auto framed = [&](int64_t row, int64_t column) {
    return row >= 1 && row <= size.h && column >= 1 && column <= size.w ? pixel(row - 1, column - 1) : 0;
  };
  return interpolate(y + 1, x + 1, {size.h + 2, size.w + 2}, framed);
}

}  // namespace boxwright::cpu::checks
