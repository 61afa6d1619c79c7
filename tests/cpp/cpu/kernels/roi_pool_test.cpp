#include "cpu/kernels/roi_pool.h"

#include <array>

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(RoiPoolKernel);

using Roi = std::array<float, 5>;

/// Whether a line of the image is in bin `bin` of `bins`, for a side that is `extra` longer than its rounded ends say.
bool in_bin(int64_t line, double low, double high, int64_t bin, int64_t bins, int extra) {
  const double offset = line - std::round(low);
  const double size = std::max(std::round(high) - std::round(low) + extra, 1.0) / bins;
  return offset + 1 > bin * size && offset < (bin + 1) * size;
}

struct PoolCase {
  PoolCase(testing::Random& random, bool by_position) : images(random, 12) {
    const ImageMapping& sizes = images.sizes;
    // Powers of two keep the bins' edges exact.
    pool = {{nullptr, sizes.in, 0.5}, sizes.batch, sizes.channels, {random.pick({1, 2, 4}), random.pick({1, 2, 8})}};
    if (by_position) {
      pool.channels = images.sizes.channels *= pool.pooled.h * pool.pooled.w;
      images.values = random.reals(sizes.batch * sizes.in.h * sizes.in.w * sizes.channels);
    }
    pool.map.data = images.values.data();
    count = sizes.batch == 0 ? 0 : random.pick({0, 1, 9});
    for (int64_t box = 0; box < count; ++box) {
      rois.push_back(random.integer(0, sizes.batch - 1));
      for (const int high : {12, 12, 30, 30}) rois.push_back(random.integer(-6, high));
    }
  }

  /// Calls visit(image, the pixels under the bin, the bin's number in its RoI) for each bin in turn.
  template <class Visit>
  void for_each_bin(int extra, int margin, Visit visit) const {
    const Plane size = pool.map.size;
    for (int64_t box = 0; box < count; ++box) {
      const float* roi = &rois[5 * box];
      for (int64_t bin = 0; bin < pool.pooled.h * pool.pooled.w; ++bin) {
        std::vector<Plane> under;
        for (int64_t y = 0; y < size.h - margin; ++y) {
          for (int64_t x = 0; x < size.w - margin; ++x) {
            if (in_bin(y, roi[2] / 2, roi[4] / 2, bin / pool.pooled.w, pool.pooled.h, extra) &&
                in_bin(x, roi[1] / 2, roi[3] / 2, bin % pool.pooled.w, pool.pooled.w, extra)) {
              under.push_back({y, x});
            }
          }
        }
        visit(static_cast<int64_t>(roi[0]), under, bin);
      }
    }
  }

  RandomImages images;
  RoiPool pool;
  int64_t count = 0;
  std::vector<float> rois;
};

TEST_P(RoiPoolKernel, MaximaAndTheirPixelsMatchReference) {
  for (int trial = 0; trial < 40; ++trial) {
    const PoolCase test(random, false);
    std::vector<float> expected;
    std::vector<int32_t> expected_pixels;
    test.for_each_bin(1, 0, [&](int64_t image, const std::vector<Plane>& under, int64_t) {
      for (int64_t c = 0; c < test.pool.channels; ++c) {
        const auto value = [&](Plane at) { return test.images.at(image, at.h, at.w, c); };
        const auto best = std::ranges::max_element(under, {}, value);
        expected.push_back(under.empty() ? 0 : value(*best));
        expected_pixels.push_back(under.empty() ? -1 : best->h * test.pool.map.size.w + best->w);
      }
    });
    std::vector<int32_t> pixels(expected.size());
    const auto run = [&](float* out, Workers& team) {
      roi_max_pool(test.pool, test.rois.data(), test.count, out, pixels.data(), team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(expected), workers, run), expected));
    ASSERT_EQ(pixels, expected_pixels);
  }
}

TEST_P(RoiPoolKernel, PositionSensitiveMeansMatchReference) {
  for (int trial = 0; trial < 40; ++trial) {
    const PoolCase test(random, true);
    const int64_t width = test.pool.channels / (test.pool.pooled.h * test.pool.pooled.w);
    std::vector<double> expected;
    test.for_each_bin(0, 1, [&](int64_t image, const std::vector<Plane>& under, int64_t bin) {
      for (int64_t c = 0; c < width; ++c) {
        double& mean = expected.emplace_back();
        for (const Plane at : under) mean += double{test.images.at(image, at.h, at.w, bin * width + c)} / under.size();
      }
    });
    const auto run = [&](float* out, Workers& team) {
      position_sensitive_pool(test.pool, test.rois.data(), test.count, out, team);
    };
    ASSERT_TRUE(matches(output_of(std::ssize(expected), workers, run), expected, 1e-5));
  }
}

/// The maximum and the mean of one RoI on a 2x2 image of sevens.
std::vector<float> pool_sevens(Roi roi, Workers& workers) {
  const std::vector<float> image(4, 7);
  const RoiPool pool{{image.data(), {2, 2}, 1}, 1, 1, {1, 1}};
  std::vector<float> results(2, kNaN);
  int32_t pixel = 0;
  roi_max_pool(pool, roi.data(), 1, &results.front(), &pixel, workers);
  position_sensitive_pool(pool, roi.data(), 1, &results.back(), workers);
  return results;
}

TEST_P(RoiPoolKernel, WildRoisGiveZerosOrAnError) {
  EXPECT_TRUE(matches(pool_sevens({0, -1e6f, -1e6f, 1e6f, 1e6f}, workers), {7, 7}));
  for (const float far : {kNaN, kInfinity, 1e30f}) {
    EXPECT_TRUE(matches(pool_sevens({0, 0, 0, far, 1}, workers), {0, 0})) << far;
    EXPECT_TRUE(matches(pool_sevens({0, 0, -far, 1, 1}, workers), {0, 0})) << far;
  }
  for (const float image : {1.f, -1.f, kNaN}) {
    const Roi roi{image, 0, 0, 1, 1};
    EXPECT_EQ(error_of([&] { pool_sevens(roi, workers); }),
              join_text("roi_pool: box 0 names image ", image, ", but the batch has 1 image (0)"));
  }
}

TEST_P(RoiPoolKernel, RefusesAMapWhosePixelsItCannotNumber) {
  const RoiPool pool{{nullptr, {65536, 32768}, 1}, 1, 1, {2, 2}};
  EXPECT_EQ(error_of([&] { roi_max_pool(pool, Roi{}.data(), 1, nullptr, nullptr, workers); }),
            "roi_pool: pixels are numbered in int32, but the map is 65536 by 32768");
}

}  // namespace
}  // namespace boxwright::cpu::checks
