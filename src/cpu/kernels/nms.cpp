// Boxes are sorted by score and split by class. Each is then tested against the boxes kept before it, a vector at a
// time, so the work stops at the first overlap and at the limit.
#include "cpu/kernels/nms.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "cpu/kernels/top_k.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/nms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

/// One vector of kept boxes. Unused lanes have a NaN area, which overlaps nothing.
struct KeptBoxes {
  float x1[kFloatLanes], y1[kFloatLanes], x2[kFloatLanes], y2[kFloatLanes], area[kFloatLanes];
};

/// Wherever min and max could meet a NaN, an area is NaN too, so how a target treats that does not matter.
HWY_INLINE bool overlaps(std::span<const KeptBoxes> kept, const float* box, float area, float threshold) {
  for (const KeptBoxes& other : kept) {
    const Floats w = hn::Sub(hn::Min(load(other.x2), splat(box[2])), hn::Max(load(other.x1), splat(box[0])));
    const Floats h = hn::Sub(hn::Min(load(other.y2), splat(box[3])), hn::Max(load(other.y1), splat(box[1])));
    const Floats shared = hn::Mul(hn::Max(w, splat(0)), hn::Max(h, splat(0)));
    const Floats iou = hn::Div(shared, hn::Sub(hn::Add(load(other.area), splat(area)), shared));
    if (!hn::AllFalse(FloatTag(), hn::Gt(iou, splat(threshold)))) return true;
  }
  return false;
}

/// Sets keep[index] for the survivors among `candidates`, which are best first.
void suppress(const float* boxes, std::span<const int64_t> candidates, float threshold, int64_t limit, uint8_t* keep,
              Workers& workers, int worker) {
  limit = std::min(limit, std::ssize(candidates));
  auto* kept = workers.scratch<KeptBoxes>(worker, ceil_div(limit, kFloatLanes));
  for (int64_t i = 0, count = 0; i < std::ssize(candidates) && count < limit; ++i) {
    if (i % 256 == 255) workers.poll(worker);
    const float* box = boxes + 4 * candidates[i];
    const float area = (box[2] - box[0]) * (box[3] - box[1]);
    if (overlaps({kept, kept + ceil_div(count, kFloatLanes)}, box, area, threshold)) continue;

    KeptBoxes& last = kept[count / kFloatLanes];
    const int64_t lane = count++ % kFloatLanes;
    if (lane == 0) {
      last = {};
      store(splat(std::numeric_limits<float>::quiet_NaN()), last.area);
    }
    last.x1[lane] = box[0];
    last.y1[lane] = box[1];
    last.x2[lane] = box[2];
    last.y2[lane] = box[3];
    last.area[lane] = area;
    keep[candidates[i]] = 1;
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

namespace {

/// torchvision compares a float IoU with a double. A float exceeds `value` exactly when it exceeds this.
float float_at_or_below(double value) {
  const auto nearest = static_cast<float>(value);
  return nearest > value ? std::nextafter(nearest, -std::numeric_limits<float>::infinity()) : nearest;
}

/// Class c is indices[starts[c], starts[c + 1]).
struct ClassLists {
  std::vector<int64_t> indices;
  std::vector<int64_t> starts;
};

/// Keeps `order` within each class.
ClassLists split_by_class(const std::vector<int64_t>& order, const int64_t* classes, Workers& workers) {
  const int64_t count = std::ssize(order);
  if (!classes) return {order, {0, count}};
  std::vector<int64_t> labels(count);
  std::vector<int64_t> sorted_labels(count);
  for (int64_t i = 0; i < count; ++i) labels[i] = classes[order[i]];
  ClassLists lists{std::vector<int64_t>(count), {}};
  top_k(labels.data(), sorted_labels.data(), lists.indices.data(), 1, count, count, false, workers);
  for (int64_t i = 0; i < count; ++i) {
    lists.indices[i] = order[lists.indices[i]];
    if (i == 0 || sorted_labels[i] != sorted_labels[i - 1]) lists.starts.push_back(i);
  }
  lists.starts.push_back(count);
  return lists;
}

}  // namespace

std::vector<int64_t> nms(const float* boxes, const float* scores, const int64_t* classes, int64_t count,
                         double threshold, int64_t limit, Workers& workers) {
  if (count == 0 || limit <= 0) return {};
  std::vector<int64_t> order(count);
  std::vector<float> sorted_scores(count);
  top_k(scores, sorted_scores.data(), order.data(), 1, count, count, true, workers);
  const ClassLists lists = split_by_class(order, classes, workers);

  std::vector<uint8_t> keep(count);
  const auto kernel = BOXWRIGHT_DISPATCH(suppress);
  workers.for_each(std::ssize(lists.starts) - 1, [&](int64_t c, int worker) {
    const auto candidates = std::span(lists.indices).subspan(lists.starts[c], lists.starts[c + 1] - lists.starts[c]);
    kernel(boxes, candidates, float_at_or_below(threshold), limit, keep.data(), workers, worker);
  });

  std::erase_if(order, [&](int64_t index) { return !keep[index]; });
  order.resize(std::min(limit, std::ssize(order)));
  return order;
}

}  // namespace boxwright::cpu
#endif
