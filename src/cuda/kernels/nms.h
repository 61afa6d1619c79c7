// Greedy NMS in one block, a candidate to a thread. Each round tests its candidates against the boxes kept so far and
// then against each other, so the work stops at the limit and there is no matrix of all pairs.
#pragma once

#include "cuda/kernels/sort.h"

namespace boxwright::generated {

template <class T>
struct Candidate {
  /// As torchvision computes it. A NaN overlaps nothing.
  bool overlaps(const Candidate& other, T threshold) const {
    if (label != other.label) return false;
    const T width = larger<T>(smaller(x2, other.x2) - larger(x1, other.x1), 0);
    const T height = larger<T>(smaller(y2, other.y2) - larger(y1, other.y1), 0);
    return width * height / (area() + other.area() - width * height) > threshold;
  }

  T area() const { return (x2 - x1) * (y2 - y1); }

  T x1, y1, x2, y2;
  int64_t label;
};

template <class T>
struct NmsRound {
  static constexpr int kMaskWords = kThreads / 64;

  /// Goes through the candidates in order. One thread does this.
  void choose(int64_t limit, int64_t* kept) {
    uint64_t chosen[kMaskWords] = {};
    for (int i = 0; i < kThreads && total < limit; ++i) {
      uint64_t blocked = 0;
      for (int word = 0; word < kMaskWords; ++word) blocked |= earlier[i][word] & chosen[word];
      if (indices[i] < 0 || blocked != 0) continue;
      for (int word = 0; word < kMaskWords; ++word) chosen[word] |= word == i / 64 ? uint64_t{1} << i % 64 : 0;
      kept[total++] = indices[i];
    }
  }

  Candidate<T> boxes[kThreads];
  uint64_t earlier[kThreads][kMaskWords];  // The better candidates that each overlaps.
  int64_t indices[kThreads];               // Negative for one that is out.
  int64_t total;
};

/// `classes` may be null. Needs kNmsBytes.
template <class T>
void suppress(int64_t /*block*/, const T* boxes, const int64_t* classes, const Ranked* sorted, int64_t count,
              int64_t limit, double threshold, int64_t* kept, int64_t* kept_count) {
  static_assert(sizeof(NmsRound<T>) <= kNmsBytes);
  NmsRound<T>& round = *shared<NmsRound<T>>();
  const auto candidate = [&](int64_t index) -> Candidate<T> {
    const T* box = boxes + 4 * index;
    return {box[0], box[1], box[2], box[3], classes ? classes[index] : 0};
  };
  const auto bar = static_cast<T>(threshold);  // torchvision rounds it too on a GPU, though not on the CPU.
  int64_t total = 0;
  for (int64_t first = 0; first < count && total < limit; first += kThreads) {
    bool is_in = first + thread() < count;
    const int64_t index = sorted[is_in ? first + thread() : first].index;
    const Candidate<T> own = candidate(index);
    for (int64_t start = 0; start < total; start += kThreads) {
      if (start + thread() < total) round.boxes[thread()] = candidate(kept[start + thread()]);
      __syncthreads();
      for (int i = 0; is_in && i < kThreads && start + i < total; ++i) is_in = !round.boxes[i].overlaps(own, bar);
      __syncthreads();
    }

    round.boxes[thread()] = own;
    round.indices[thread()] = is_in ? index : -1;
    __syncthreads();
    for (int word = 0; word < round.kMaskWords; ++word) {
      uint64_t mask = 0;
      for (int i = 64 * word; is_in && i < thread() && i < 64 * (word + 1); ++i) {
        if (round.indices[i] >= 0 && round.boxes[i].overlaps(own, bar)) mask |= uint64_t{1} << i % 64;
      }
      round.earlier[thread()][word] = mask;
    }
    __syncthreads();
    if (thread() == 0) {
      round.total = total;
      round.choose(limit, kept);
    }
    __syncthreads();
    total = round.total;
  }
  if (thread() == 0) *kept_count = total;
}

inline void copy_indices(int64_t block, const int64_t* from, int64_t* to, int64_t count) {
  for_each_element(block, count, [&](int64_t at) { to[at] = from[at]; });
}

}  // namespace boxwright::generated
