// The gradient and the strided kernels, against the channels-last forward kernel.
#include <array>

#include "cpu/kernels/checks.h"
#include "cpu/kernels/roi_align.h"
#include "cpu/kernels/roi_align_strided.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(RoiAlignGradientKernel);

/// On two images. Some are inverted, empty, overhanging or not finite.
std::vector<float> random_rois(testing::Random& random, int64_t count) {
  std::vector<float> rois;
  for (int64_t box = 0; box < count; ++box) {
    const float x = random.real(-8, 20);
    const float y = random.real(-8, 20);
    const auto side = [&] { return random.pick({-9.f, 0.f, 0.5f, 7.f, 7.f, 30.f}); };
    rois.insert(rois.end(), {random.pick({0.f, 1.f}), x, y, x + side(), y + side()});
    if (box % 5 == 4) rois[5 * box + random.integer(1, 4)] = random.pick({kNaN, kInfinity, -kInfinity, 1e30f, -1e7f});
  }
  return rois;
}

TEST_P(RoiAlignGradientKernel, IsTheTransposeOfTheForwardKernel) {
  for (int trial = 0; trial < 30; ++trial) {
    const std::array<RoiAlign::Level, 2> levels{{{{random.integer(0, 7), random.integer(1, 7)}, 0.5}, {{2, 3}, 0.125}}};
    RoiAlign align{
        levels,       2, 0, {random.integer(1, 3), random.integer(1, 3)}, random.integer(-1, 3), random.coin(),
        random.coin()};
    const int64_t width = random.pick({1, 3, 19, 250});
    align.channels = align.position_sensitive ? width * align.bins() : width;
    const int64_t count = random.pick({0, 1, 15, 15});
    const std::vector<float> rois = random_rois(random, count);
    std::vector<int64_t> roi_levels(count);
    for (int64_t& level : roi_levels) level = random.pick({-1, 0, 0, 0, 1, 1, 2});
    const std::vector<float> gradient = random.reals(count * align.bins() * width);

    // Both maps lie in one vector. Channels do not mix, so ones in a pixel give its weight in every bin and channel.
    const int64_t split = 2 * levels[0].size.h * levels[0].size.w * align.channels;
    std::vector<float> maps(split + align.channels * 2 * 2 * 3);
    std::vector<double> expected(maps.size());
    std::vector<float> weights(gradient.size());
    for (int64_t pixel = 0; pixel < std::ssize(maps); pixel += align.channels) {
      std::fill_n(&maps[pixel], align.channels, 1.f);
      const std::array<const float*, 2> sources{maps.data(), maps.data() + split};
      roi_align(align, sources, rois.data(), roi_levels.data(), count, weights.data(), workers);
      std::fill_n(&maps[pixel], align.channels, 0.f);
      for (int64_t i = 0; i < std::ssize(weights); ++i) {
        // A position-sensitive bin that has no samples is NaN, whatever the map holds.
        if (!std::isnan(weights[i])) expected[pixel + i % align.channels] += double{weights[i]} * gradient[i];
      }
    }
    const auto run = [&](float* out, Workers& team) {
      roi_align_gradient(align, std::array{out, out + split}, rois.data(), roi_levels.data(), count, gradient.data(),
                         team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(maps), workers, run), expected, 1e-5));
  }
}

TEST_P(RoiAlignGradientKernel, RefusesAnImageOutsideTheBatch) {
  const RoiAlign::Level level{{1, 1}, 1};
  const std::array<float, 5> roi{1, 0, 0, 1, 1};
  const float gradient = 1;
  float map = 0;
  const auto run = [&] {
    roi_align_gradient({{&level, 1}, 1, 1, {1, 1}}, std::array{&map}, roi.data(), nullptr, 1, &gradient, workers);
  };
  EXPECT_EQ(error_of(run), "roi_align: box 0 names image 1, but the batch has 1 image (0)");
}

/// Dense [images, channels, size.h, size.w].
template <class T>
StridedImages<T> planar(T* data, int64_t channels, Plane size) {
  return {data, channels * size.h * size.w, size.h * size.w, size.w, 1};
}

std::vector<float> as_planar(const std::vector<float>& channels_last, int64_t channels, Plane size) {
  const int64_t pixels = size.h * size.w;
  std::vector<float> result(channels_last.size());
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    result[(i / channels / pixels * channels + i % channels) * pixels + i / channels % pixels] = channels_last[i];
  }
  return result;
}

TEST_P(RoiAlignGradientKernel, PlanarTensorsGiveTheSameBits) {
  for (int trial = 0; trial < 40; ++trial) {
    const RoiAlign::Level level{{random.integer(1, 30), random.integer(1, 40)}, 1};
    const int64_t channels = random.pick({0, 1, 3, 16, 50, 83});
    const RoiAlign align{{&level, 1},  2, channels, {random.integer(1, 7), random.integer(1, 7)}, random.integer(0, 2),
                         random.coin()};
    const int64_t count = random.pick({0, 1, 2, 40});
    const std::vector<float> rois = random_rois(random, count);
    const std::vector<float> map = random.reals(2 * level.size.h * level.size.w * channels);
    const std::vector<float> planar_map = as_planar(map, channels, level.size);

    std::vector<float> pooled(count * align.bins() * channels);
    roi_align(align, std::array{map.data()}, rois.data(), nullptr, count, pooled.data(), workers);
    const std::vector<float> planar_pooled = as_planar(pooled, channels, align.pooled);
    const auto forward = [&](float* out, Workers& team) {
      strided_roi_align(align, planar(planar_map.data(), channels, level.size), rois.data(), count,
                        planar(out, channels, align.pooled), team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(pooled), workers, forward), planar_pooled));

    std::vector<float> spread(map.size());
    roi_align_gradient(align, std::array{spread.data()}, rois.data(), nullptr, count, pooled.data(), workers);
    const auto backward = [&](float* out, Workers& team) {
      strided_roi_align_gradient(align, planar(planar_pooled.data(), channels, align.pooled), rois.data(), count,
                                 planar(out, channels, level.size), team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(map), workers, backward), as_planar(spread, channels, level.size)));
  }
}

}  // namespace
}  // namespace boxwright::cpu::checks
