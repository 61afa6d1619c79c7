#include "cpu/kernels/cumsum.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(CumsumKernel);

TEST_P(CumsumKernel, RestartsOnEachRow) {
  for (const int64_t width : {0, 1, 13, 20000}) {
    const std::vector<float> input = random.reals(5 * width);
    std::vector<float> expected(input.size());
    double total = 0;  // A float total would drift from this.
    for (size_t i = 0; i < input.size(); ++i) expected[i] = total = (i % width ? total : 0) + input[i];
    const auto run = [&](float* out, Workers& team) { cumsum(input.data(), out, 5, width, team); };
    EXPECT_TRUE(matches(output_of(5 * width, workers, run), expected));
  }
}

TEST_P(CumsumKernel, IntegersWrap) {
  std::vector<int64_t> values{INT64_MAX, 1, 3};
  cumsum(values.data(), values.data(), 1, 3, workers);
  EXPECT_EQ(values, (std::vector<int64_t>{INT64_MAX, INT64_MIN, INT64_MIN + 3}));
}

}  // namespace
}  // namespace boxwright::cpu::checks
