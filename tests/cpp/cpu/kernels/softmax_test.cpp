#include "cpu/kernels/softmax.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(SoftmaxKernel);

TEST_P(SoftmaxKernel, MatchesReference) {
  for (const int64_t width : {0, 1, 2, 7, 9, 16, 17, 33, 64, 91, 3000}) {
    for (const int64_t rows : {0, 1, 100}) {
      const std::vector<float> input = random.reals(rows * width, 190, 200);
      const float scale = random.pick({1.f, -0.5f, 0.f, 2.f});
      std::vector<double> expected(input.size());
      for (int64_t first = 0; first < rows * width; first += width) {
        double sum = 0;
        for (int64_t i = first; i < first + width; ++i) sum += expected[i] = std::exp(double{input[i]} * scale);
        for (int64_t i = first; i < first + width; ++i) expected[i] /= sum;
      }
      const auto got = output_of(rows * width, workers, [&](float* out, Workers& team) {
        softmax(input.data(), out, rows, width, scale, team);
      });
      for (size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i] / expected[i], 1, 2e-6) << width;
      std::vector<float> in_place = input;
      softmax(in_place.data(), in_place.data(), rows, width, scale, workers);
      ASSERT_EQ(in_place, got);
    }
  }
}

TEST_P(SoftmaxKernel, NonFiniteValuesActAsInPyTorch) {
  std::vector<float> rows{-kInfinity, 0, -kInfinity, -kInfinity, kNaN, 0, 0, kInfinity};
  softmax(rows.data(), rows.data(), 4, 2, 1, workers);
  EXPECT_TRUE(matches(rows, {0, 1, kNaN, kNaN, kNaN, kNaN, kNaN, kNaN}));
}

}  // namespace
}  // namespace boxwright::cpu::checks
