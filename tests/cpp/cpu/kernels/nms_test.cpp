#include "cpu/kernels/nms.h"

#include <numeric>

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(NmsKernel);

using Indices = std::vector<int64_t>;

float iou(const float* a, const float* b) {
  const float w = std::max(0.f, std::min(a[2], b[2]) - std::max(a[0], b[0]));
  const float h = std::max(0.f, std::min(a[3], b[3]) - std::max(a[1], b[1]));
  return w * h / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - w * h);
}

Indices reference_nms(const std::vector<float>& boxes, const std::vector<float>& scores, const int64_t* classes,
                      double threshold, int64_t limit) {
  Indices order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  Indices kept;
  for (const int64_t box : order) {
    const auto suppresses = [&](int64_t other) {
      return (!classes || classes[other] == classes[box]) && iou(&boxes[4 * other], &boxes[4 * box]) > threshold;
    };
    if (std::ssize(kept) < limit && std::none_of(kept.begin(), kept.end(), suppresses)) kept.push_back(box);
  }
  return kept;
}

Indices plain_nms(const std::vector<float>& boxes, const std::vector<float>& scores, double threshold,
                  Workers& workers) {
  return nms(boxes.data(), scores.data(), nullptr, std::ssize(scores), threshold, INT64_MAX, workers);
}

TEST_P(NmsKernel, MatchesReferenceOnTiedAndDegenerateBoxes) {
  for (int trial = 0; trial < 150; ++trial) {
    const int64_t count = random.pick({0, 1, 2, 17, 100, 600});
    std::vector<float> boxes(4 * count);
    std::vector<float> scores(count);
    Indices labels(count);
    for (int64_t i = 0; i < count; ++i) {
      for (const int64_t low : {4 * i, 4 * i + 1}) {
        boxes[low] = random.integer(-5, 5);
        boxes[low + 2] = boxes[low] + random.integer(-1, 8);
      }
      if (i % 20 == 19) boxes[4 * i + random.integer(0, 3)] = random.pick({kNaN, kInfinity, -kInfinity});
      scores[i] = random.integer(0, 20);
      labels[i] = random.pick<int64_t>({-1, 0, 3, INT64_MAX});
    }
    const int64_t* classes = random.coin() ? labels.data() : nullptr;
    const double threshold = random.pick({-0.1, 0.0, 0.2, 0.5, 0.7, 1.0});
    const auto limit = random.pick<int64_t>({0, 1, 20, INT64_MAX, INT64_MAX});
    ASSERT_EQ(nms(boxes.data(), scores.data(), classes, count, threshold, limit, workers),
              reference_nms(boxes, scores, classes, threshold, limit));
  }
}

TEST_P(NmsKernel, TheLowestIndexWinsATie) {
  std::vector<float> boxes;
  for (int i = 0; i < 5000; ++i) boxes.insert(boxes.end(), {0, 0, 10 + random.real(0, 0.1), 10});
  EXPECT_EQ(plain_nms(boxes, {1, 1, 1}, 0.5, workers), Indices{0});
  EXPECT_EQ(plain_nms(boxes, std::vector<float>(5000, 1), 0.5, workers), Indices{0});
  EXPECT_EQ(plain_nms(boxes, {1, kNaN, kNaN}, 0.5, workers), Indices{1});
}

TEST_P(NmsKernel, OnlyAnOverlapAboveTheThresholdSuppresses) {
  EXPECT_EQ(plain_nms({0, 0, 2, 1, 0, 0, 1, 1}, {2, 1}, 0.5, workers), (Indices{0, 1}));
  EXPECT_EQ(plain_nms({0, 0, 1, 1, 1, 0, 2, 1}, {2, 1}, 0, workers), (Indices{0, 1}));
  // The float nearest to 1/5 lies above the double.
  EXPECT_EQ(plain_nms({0, 0, 5, 1, 0, 0, 1, 1}, {2, 1}, 0.2, workers), Indices{0});
}

}  // namespace
}  // namespace boxwright::cpu::checks
