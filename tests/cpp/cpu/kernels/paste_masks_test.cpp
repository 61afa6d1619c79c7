#include "cpu/kernels/paste_masks.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(PasteMasksKernel);

TEST_P(PasteMasksKernel, MatchesReferenceAndWritesOnlyInsideEachBox) {
  constexpr float kUntouched = 77;
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t count = random.integer(0, 4);
    const Plane mask{random.integer(1, 30), random.integer(1, 30)};
    const Plane image{random.pick({0, 1, 50, 300}), random.pick({1, 37, 90})};
    const std::vector<float> masks = random.reals(count * mask.h * mask.w, 0, 1);
    std::vector<int64_t> boxes;
    std::vector<double> expected;
    for (int64_t k = 0; k < count; ++k) {
      const Plane corner{random.integer(-30, image.h), random.integer(-30, image.w)};
      const Plane size{random.integer(-2, 250), random.integer(-2, 80)};
      boxes.insert(boxes.end(), {corner.w, corner.h, corner.w + size.w - 1, corner.h + size.h - 1});
      const auto pixel = [&](int64_t y, int64_t x) { return masks[(k * mask.h + y) * mask.w + x]; };
      for (int64_t i = 0; i < image.h * image.w; ++i) {
        const int64_t y = i / image.w - corner.h;
        const int64_t x = i % image.w - corner.w;
        expected.push_back(
            y < 0 || y >= size.h || x < 0 || x >= size.w
                ? kUntouched
                : interpolate((y + 0.5) * mask.h / size.h - 0.5, (x + 0.5) * mask.w / size.w - 0.5, mask, pixel));
      }
    }
    const auto run = [&](float* out, Workers& team) {
      paste_masks(masks.data(), boxes.data(), out, count, mask, image, team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(expected), workers, run, kUntouched), expected, 1e-5));
  }
}

TEST_P(PasteMasksKernel, ExtremeBoxesAreDefined) {
  const auto paste = [&](int64_t low, int64_t high) {
    const std::vector<float> mask{0, 1, 2, 3};
    const std::vector<int64_t> box{low, low, high, high};
    std::vector<float> output(2);
    paste_masks(mask.data(), box.data(), output.data(), 1, {2, 2}, {1, 2}, workers);
    return output;
  };
  EXPECT_TRUE(matches(paste(INT64_MIN, INT64_MIN), {0, 0}));
  EXPECT_TRUE(matches(paste(INT64_MAX, INT64_MIN), {0, 0}));
  EXPECT_TRUE(matches(paste(INT64_MIN, 5), {3, 3}));
  EXPECT_TRUE(matches(paste(INT64_MIN, INT64_MAX), {1.5, 1.5}));
}

}  // namespace
}  // namespace boxwright::cpu::checks
