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
template <class T>
struct KeptBoxes {
  static constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  T x1[kLanes], y1[kLanes], x2[kLanes], y2[kLanes], area[kLanes];
};

/// The length that each of a vector of intervals shares with [low, high].
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> shared_lengths(Tag tag, const T* lows, const T* highs, T low, T high) {
  const auto end = hn::Min(hn::LoadU(tag, highs), hn::Set(tag, high));
  return hn::Max(hn::Sub(end, hn::Max(hn::LoadU(tag, lows), hn::Set(tag, low))), hn::Zero(tag));
}

/// Wherever min and max could meet a NaN, an area is NaN too, so how a target treats that does not matter.
template <class T>
HWY_INLINE bool overlaps(std::span<const KeptBoxes<T>> kept, const T* box, T area, T threshold) {
  const hn::ScalableTag<T> tag;
  for (const KeptBoxes<T>& other : kept) {
    const auto shared = hn::Mul(shared_lengths(tag, other.x1, other.x2, box[0], box[2]),
                                shared_lengths(tag, other.y1, other.y2, box[1], box[3]));
    const auto iou = hn::Div(shared, hn::Sub(hn::Add(hn::LoadU(tag, other.area), hn::Set(tag, area)), shared));
    if (!hn::AllFalse(tag, hn::Gt(iou, hn::Set(tag, threshold)))) return true;
  }
  return false;
}

/// Sets keep[index] for the survivors among `candidates`, which are best first.
template <class T>
void suppress(const T* boxes, std::span<const int64_t> candidates, T threshold, int64_t limit, uint8_t* keep,
              Workers& workers, int worker) {
  constexpr int64_t kLanes = KeptBoxes<T>::kLanes;
  limit = std::min(limit, std::ssize(candidates));
  auto* kept = workers.scratch<KeptBoxes<T>>(worker, ceil_div(limit, kLanes));
  for (int64_t i = 0, count = 0; i < std::ssize(candidates) && count < limit; ++i) {
    if (i % 256 == 255) workers.poll(worker);
    const T* box = boxes + 4 * candidates[i];
    const T area = (box[2] - box[0]) * (box[3] - box[1]);
    if (overlaps<T>({kept, kept + ceil_div(count, kLanes)}, box, area, threshold)) continue;

    KeptBoxes<T>& last = kept[count / kLanes];
    const int64_t lane = count++ % kLanes;
    if (lane == 0) {
      last = {};
      std::fill_n(last.area, kLanes, std::numeric_limits<T>::quiet_NaN());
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

/// torchvision compares the IoU with a double. A T exceeds `value` exactly when it exceeds this.
template <class T>
T at_or_below(double value) {
  const auto nearest = static_cast<T>(value);
  return nearest > value ? std::nextafter(nearest, -std::numeric_limits<T>::infinity()) : nearest;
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

template <class T>
std::vector<int64_t> nms(const T* boxes, const T* scores, const int64_t* classes, int64_t count, double threshold,
                         int64_t limit, Workers& workers) {
  if (count == 0 || limit <= 0) return {};
  std::vector<int64_t> order(count);
  std::vector<T> sorted_scores(count);
  top_k(scores, sorted_scores.data(), order.data(), 1, count, count, true, workers);
  const ClassLists lists = split_by_class(order, classes, workers);

  std::vector<uint8_t> keep(count);
  const auto kernel = BOXWRIGHT_DISPATCH(suppress<T>);
  workers.for_each(std::ssize(lists.starts) - 1, [&](int64_t c, int worker) {
    const auto candidates = std::span(lists.indices).subspan(lists.starts[c], lists.starts[c + 1] - lists.starts[c]);
    kernel(boxes, candidates, at_or_below<T>(threshold), limit, keep.data(), workers, worker);
  });

  std::erase_if(order, [&](int64_t index) { return !keep[index]; });
  order.resize(std::min(limit, std::ssize(order)));
  return order;
}

template std::vector<int64_t> nms(const float*, const float*, const int64_t*, int64_t, double, int64_t, Workers&);
template std::vector<int64_t> nms(const double*, const double*, const int64_t*, int64_t, double, int64_t, Workers&);

}  // namespace boxwright::cpu
#endif
