#include "cpu/kernels/bytes.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels/resize.h"
#include "support/kernel_test.h"

namespace boxwright::cpu {
namespace {

BOXWRIGHT_KERNEL_SUITE(ByteKernel);

TEST_P(ByteKernel, RoundsHalvesToEvenAndSaturates) {
  const std::vector<float> input{0.25F, 0.75F, -0.25F, -0.75F, 1.25F, -2, 1e30F, INFINITY, -INFINITY, NAN, 126.3F};
  std::vector<uint8_t> bytes(input.size());
  quantize(input.data(), bytes.data(), std::ssize(input), {0.5, 3}, workers);
  EXPECT_EQ(bytes, (std::vector<uint8_t>{3, 5, 3, 1, 5, 0, 255, 255, 0, 0, 255}));
}

TEST_P(ByteKernel, ConvertsAnyNumberOfElements) {
  for (const int64_t count : {0, 1, 7, 16, 33, 70001}) {
    const ByteScale grid{random.real(0.005F, 0.01F), static_cast<int>(random.integer(0, 255))};
    const std::vector<float> input = random.reals(count, -2, 2);
    std::vector<uint8_t> bytes(count);
    std::vector<float> widened(count);
    std::vector<float> rounded(count);
    quantize(input.data(), bytes.data(), count, grid, workers);
    dequantize(bytes.data(), widened.data(), count, grid, workers);
    round_to_grid(input.data(), rounded.data(), count, grid, workers);
    for (int64_t i = 0; i < count; ++i) {
      const auto steps = static_cast<int>(std::rint(input[i] * (1 / grid.scale)));
      ASSERT_EQ(bytes[i], std::clamp(steps + grid.zero_point, 0, 255));
      ASSERT_EQ(widened[i], static_cast<float>(bytes[i] - grid.zero_point) * grid.scale);
    }
    EXPECT_EQ(rounded, widened);
  }
}

TEST_P(ByteKernel, PoolsAndResizesAsFloatsDo) {
  for (const int64_t channels : {1, 3, 8, 43, 64, 75}) {
    const ImageMapping sizes{2, channels, {9, 7}, {5, 7}};
    std::vector<uint8_t> input(channels * 2 * 9 * 7);
    for (uint8_t& byte : input) byte = random.integer(0, 255);
    const std::vector<float> wide(input.begin(), input.end());
    std::vector<uint8_t> found(channels * 2 * 5 * 7);
    std::vector<float> expected(found.size());
    const PoolWindow window{{3, 2}, {2, 1}, {1, 1}};
    max_pool(input.data(), found.data(), sizes, window, {1, 2}, workers);
    max_pool(wide.data(), expected.data(), sizes, window, {1, 2}, workers);
    EXPECT_EQ(std::vector<float>(found.begin(), found.end()), expected);
    resize_nearest(input.data(), found.data(), sizes, true, {}, workers);
    resize_nearest(wide.data(), expected.data(), sizes, true, {}, workers);
    EXPECT_EQ(std::vector<float>(found.begin(), found.end()), expected);
  }
}

}  // namespace
}  // namespace boxwright::cpu
