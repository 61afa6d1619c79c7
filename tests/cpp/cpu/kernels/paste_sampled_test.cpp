#include "cpu/kernels/paste_sampled.h"

#include <array>

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(PasteSampledKernel);

/// The sample at a pixel, or zero if that is too far from the box to be written.
double reference_sample(const float* mask, Plane size, const float* box, Plane at) {
  const auto is_near = [](int64_t line, float low, float high) {
    return line >= std::floor(low) - 1 && line < std::ceil(high) + 1;
  };
  if (!is_near(at.h, box[1], box[3]) || !is_near(at.w, box[0], box[2])) return 0;
  const double y = (at.h + 0.5 - box[1]) / (box[3] - box[1]) * size.h - 0.5;
  const double x = (at.w + 0.5 - box[0]) / (box[2] - box[0]) * size.w - 0.5;
  return interpolate_among_zeros(y, x, size, [&](int64_t row, int64_t column) { return mask[row * size.w + column]; });
}

TEST_P(PasteSampledKernel, MatchesReference) {
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t count = random.integer(0, 3);
    const Plane mask{random.integer(1, 30), random.integer(1, 30)};
    const Plane image{random.pick({0, 1, 50, 300}), random.pick({1, 37, 90})};
    const float threshold = random.pick({0.5f, 0.2f, -1.f});
    const std::vector<float> masks = random.reals(count * mask.h * mask.w, 0, 1);
    std::vector<float> boxes;
    for (int64_t k = 0; k < count; ++k) {
      const float x = random.real(-30, image.w);
      const float y = random.real(-30, image.h);
      boxes.insert(boxes.end(), {x, y, x + random.real(1, 80), y + random.real(1, 250)});
    }
    const int64_t area = image.h * image.w;
    const auto run = [&](uint8_t* out, Workers& team) {
      paste_sampled(masks.data(), boxes.data(), out, count, mask, image, threshold, team);
    };
    const std::vector<uint8_t> pasted = output_of<uint8_t>(count * area, workers, run, 0);

    const auto level = [&](double sample) {
      return static_cast<int>(threshold < 0 ? sample * 255 : sample >= threshold);
    };
    for (int64_t i = 0; i < count * area; ++i) {
      const int64_t k = i / area;
      const double sample =
          reference_sample(&masks[k * mask.h * mask.w], mask, &boxes[4 * k], {i % area / image.w, i % image.w});
      ASSERT_TRUE(pasted[i] == level(sample - 1e-4) || pasted[i] == level(sample + 1e-4)) << i << ": " << sample;
    }
  }
}

TEST_P(PasteSampledKernel, ABoxWithoutAFiniteAreaSetsNothing) {
  const auto paste = [&](std::array<float, 4> box) {
    const float mask = 1;
    std::vector<uint8_t> output(2);
    paste_sampled(&mask, box.data(), output.data(), 1, {1, 1}, {1, 2}, 0.5, workers);
    return output;
  };
  EXPECT_TRUE(matches(paste({-1e30f, -1e30f, 1e30f, 1e30f}), {1, 1}));
  for (const float right : {0.f, kNaN, kInfinity, -kInfinity}) EXPECT_TRUE(matches(paste({0, 0, right, 1}), {0, 0}));
}

}  // namespace
}  // namespace boxwright::cpu::checks
