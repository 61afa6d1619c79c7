#include "cpu/kernels/pool.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(PoolKernel);

/// Picks a window and the output size that goes with it, in floor or ceil mode.
PoolWindow random_window(testing::Random& random, Plane dilation, ImageMapping& sizes) {
  PoolWindow window;
  const bool ceil_mode = random.coin();
  for (const auto side : {&Plane::h, &Plane::w}) {
    const int64_t kernel = window.kernel.*side = random.integer(1, 4);
    const int64_t stride = window.stride.*side = random.integer(1, 3);
    const int64_t padding = window.padding.*side = random.integer(0, kernel / 2);
    const int64_t room = sizes.in.*side + 2 * padding - (kernel - 1) * dilation.*side - 1;
    int64_t outputs = room < 0 ? 0 : 1 + (ceil_mode ? ceil_div(room, stride) : room / stride);
    if ((outputs - 1) * stride >= sizes.in.*side + padding) --outputs;
    sizes.out.*side = outputs;
  }
  return window;
}

/// Calls visit(row, column, whether it is in the image) for the taps of one window that lie in the padded image.
template <class Visit>
void for_taps(const PoolWindow& window, Plane dilation, Plane in, int64_t y, int64_t x, Visit visit) {
  for (int64_t tap = 0; tap < window.kernel.h * window.kernel.w; ++tap) {
    const int64_t row = y * window.stride.h - window.padding.h + tap / window.kernel.w * dilation.h;
    const int64_t column = x * window.stride.w - window.padding.w + tap % window.kernel.w * dilation.w;
    if (row >= in.h + window.padding.h || column >= in.w + window.padding.w) continue;
    visit(row, column, row >= 0 && row < in.h && column >= 0 && column < in.w);
  }
}

TEST_P(PoolKernel, MaxMatchesReferenceAndKeepsNaN) {
  for (int trial = 0; trial < 80; ++trial) {
    RandomImages images(random, 24);
    for (size_t i = 5; i < images.values.size(); i += 97) images.values[i] = kNaN;
    const Plane dilation{random.integer(1, 3), random.integer(1, 3)};
    const PoolWindow window = random_window(random, dilation, images.sizes);
    ASSERT_TRUE(images.check(
        workers, 0,
        [&](float* out, Workers& team) { max_pool(images.values.data(), out, images.sizes, window, dilation, team); },
        [&](int64_t n, int64_t y, int64_t x, int64_t c) {
          float best = -kInfinity;
          for_taps(window, dilation, images.sizes.in, y, x, [&](int64_t row, int64_t column, bool inside) {
            const float value = inside ? images.at(n, row, column, c) : -kInfinity;
            if (value > best || std::isnan(value)) best = value;
          });
          return best;
        }));
  }
}

TEST_P(PoolKernel, GradientGoesToTheLastNaNOrTheFirstMaximum) {
  for (int trial = 0; trial < 80; ++trial) {
    RandomImages images(random, trial % 4 ? 12 : 60);
    for (float& value : images.values) {
      if (trial % 2) value = random.pick({-kInfinity, -kInfinity, -kInfinity, -0.0f, 0.0f, 1.0f, kNaN});
    }
    const Plane dilation{random.integer(1, 3), random.integer(1, 3)};
    const PoolWindow window = random_window(random, dilation, images.sizes);
    const ImageMapping& sizes = images.sizes;
    std::vector<float> gradient = random.reals(sizes.batch * sizes.out.h * sizes.out.w * sizes.channels);
    for (size_t i = 3; i < gradient.size(); i += 101) gradient[i] = kInfinity;

    const std::vector<double> winners = images.tabulate([&](int64_t n, int64_t y, int64_t x, int64_t c) {
      int64_t winner = -1;
      for_taps(window, dilation, sizes.in, y, x, [&](int64_t row, int64_t column, bool inside) {
        if (!inside) return;
        const int64_t at = ((n * sizes.in.h + row) * sizes.in.w + column) * sizes.channels + c;
        if (winner < 0 || images.values[at] > images.values[winner] || std::isnan(images.values[at])) winner = at;
      });
      return winner;
    });
    std::vector<float> expected(images.values.size());
    for (size_t i = 0; i < winners.size(); ++i) {
      if (winners[i] >= 0) expected[static_cast<size_t>(winners[i])] += gradient[i];
    }
    const auto kernel = [&](float* out, Workers& team) {
      max_pool_gradient(images.values.data(), gradient.data(), out, sizes, window, dilation, team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(expected), workers, kernel), expected));
  }
}

TEST_P(PoolKernel, AverageMatchesReference) {
  for (int trial = 0; trial < 80; ++trial) {
    RandomImages images(random, 24);
    const PoolWindow window = random_window(random, {1, 1}, images.sizes);
    const bool count_padding = random.coin();
    const auto divisor = trial % 4 == 0 ? std::optional<int64_t>(5) : std::nullopt;
    ASSERT_TRUE(images.check(
        workers, 1e-6,
        [&](float* out, Workers& team) {
          avg_pool(images.values.data(), out, images.sizes, window, count_padding, divisor, team);
        },
        [&](int64_t n, int64_t y, int64_t x, int64_t c) {
          double sum = 0;
          int64_t count = 0;
          for_taps(window, {1, 1}, images.sizes.in, y, x, [&](int64_t row, int64_t column, bool inside) {
            sum += inside ? images.at(n, row, column, c) : 0;
            count += inside || count_padding;
          });
          return sum / divisor.value_or(count);
        }));
  }
}

TEST_P(PoolKernel, AdaptiveMatchesReference) {
  for (int trial = 0; trial < 80; ++trial) {
    RandomImages images(random, 40);
    const Plane in = images.sizes.in;
    const Plane out = images.sizes.out = trial % 2 ? Plane{1, 1} : Plane{random.integer(0, 9), random.integer(1, 9)};
    ASSERT_TRUE(images.check(
        workers, 1e-6,
        [&](float* output, Workers& team) { adaptive_avg_pool(images.values.data(), output, images.sizes, team); },
        [&](int64_t n, int64_t y, int64_t x, int64_t c) {
          double sum = 0;
          int count = 0;
          for (int64_t row = y * in.h / out.h; row * out.h < (y + 1) * in.h; ++row) {
            for (int64_t column = x * in.w / out.w; column * out.w < (x + 1) * in.w; ++column, ++count) {
              sum += images.at(n, row, column, c);
            }
          }
          return sum / count;
        }));
  }
}

TEST_P(PoolKernel, RefusesZeroDivisor) {
  EXPECT_EQ(error_of([&] { avg_pool(nullptr, nullptr, {}, {}, true, 0, workers); }),
            "avg_pool: expected a nonzero divisor_override, but got 0");
}

}  // namespace
}  // namespace boxwright::cpu::checks
