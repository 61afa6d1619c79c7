#include "cpu/kernels/top_k.h"

#include <numeric>

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(TopKKernel);

template <class T>
void expect_stable_ranking(const std::vector<T>& input, int64_t rows, bool largest, Workers& workers) {
  const int64_t width = std::ssize(input) / rows;
  const auto less = [](T a, T b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  std::vector<int64_t> order(input.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t row = 0; row < rows; ++row) {
    std::stable_sort(order.begin() + row * width, order.begin() + (row + 1) * width, [&](int64_t a, int64_t b) {
      return largest ? less(input[b], input[a]) : less(input[a], input[b]);
    });
  }
  for (const int64_t k : {int64_t{0}, std::min<int64_t>(1, width), width / 200, width / 17, width / 2, width}) {
    std::vector<T> values(rows * k);
    const auto indices = output_of<int64_t>(rows * k, workers, [&](int64_t* out, Workers& team) {
      top_k(input.data(), values.data(), out, rows, width, k, largest, team);
    });
    std::vector<int64_t> expected_indices;
    std::vector<T> expected_values;
    for (int64_t i = 0; i < rows * k; ++i) {
      const int64_t position = order[i / k * width + i % k];
      expected_indices.push_back(position % width);
      expected_values.push_back(input[position]);
    }
    ASSERT_TRUE(matches(indices, expected_indices)) << k << " of " << width;
    ASSERT_TRUE(matches(values, expected_values));
  }
}

template <class T, class Draw>
void expect_stable_rankings(Workers& workers, Draw draw) {
  for (const int64_t width : {0, 1, 7, 65, 3000}) {
    std::vector<T> input(7 * width);
    std::generate(input.begin(), input.end(), draw);
    for (const bool largest : {false, true}) expect_stable_ranking(input, 7, largest, workers);
  }
}

TEST_P(TopKKernel, FloatsRankStablyWithNaNGreatest) {
  const auto draw = [&] {
    return random.integer(0, 50) ? random.integer(-300, 300) / 7.f
                                 : random.pick({kNaN, -kNaN, kInfinity, -kInfinity, 0.f, -0.f});
  };
  expect_stable_rankings<float>(workers, draw);
  expect_stable_rankings<double>(workers, draw);
}

TEST_P(TopKKernel, IntegersRankStably) {
  expect_stable_rankings<int64_t>(workers, [&] {
    return random.pick<int64_t>({INT64_MIN, INT64_MAX, random.integer(-9, 9), random.integer(-99999, 99999)});
  });
}

TEST_P(TopKKernel, OneLongRowIsSplitAmongWorkers) {
  std::vector<float> input(200000);
  for (float& value : input) value = random.integer(0, 2000);
  expect_stable_ranking(input, 1, true, workers);
}

TEST_P(TopKKernel, RefusesTooLargeK) {
  EXPECT_EQ(error_of([&] { top_k<float>(nullptr, nullptr, nullptr, 1, 3, 4, true, workers); }),
            "top_k: expected k from 0 to the dimension's size of 3, but got 4");
}

}  // namespace
}  // namespace boxwright::cpu::checks
