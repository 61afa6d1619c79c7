// What the C++ dialect's loops are made of, and how the runtime calls them.
#pragma once

#include "codegen/support/folds.h"
#include "codegen/support/host_math.h"

// Before a loop whose turns touch different elements.
#ifdef __clang__
#define BOXWRIGHT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define BOXWRIGHT_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace boxwright::generated {

/// A part of a loop's work: the positions [begin[d], end[d]) of each extent.
struct Box {
  const int64_t* numbers;  // The arguments. A real one is its bits.
  const void* const* inputs;
  void* output;
  const int64_t* begin;
  const int64_t* end;
  void* totals;  // If set, a reduction leaves its totals here, unfinished, and not in `output`.
};

struct Entry {
  bool (*run)(const Box& box);  // False after a fault.
  /// Of a reduction: finishes from the totals of several boxes, which lie one after the other.
  void (*finish)(const void* totals, int64_t boxes, int64_t outputs, void* output);
};

constexpr int64_t kLargestTotal = 16;
constexpr int64_t kColumns = 512;
constexpr int64_t kLanes = 16;

/// Covers a range with whole vectors: first those that fit, then one that ends where it does and overlaps them.
/// Computing a few elements twice is quicker than computing the last ones singly.
struct Cover {
  Cover(int64_t first, int64_t last)
      : begin(first), end(last - first < kLanes ? last : last - (last - first) % kLanes), stop(last) {}

  bool advance() {
    if (end == stop) return false;
    begin = stop - kLanes;
    end = stop;
    return true;
  }

  int64_t begin;
  int64_t end;
  int64_t stop;
};

inline bool has_short_rows(const Box& box, int last) {
  return box.end[last] - box.begin[last] < kLanes / 2 && box.end[last - 1] - box.begin[last - 1] >= kLanes;
}

struct Faults {
  void note_index(bool is_outside, int64_t /*index*/, int64_t /*size*/) { any |= static_cast<int64_t>(is_outside); }
  void note_division(bool by_zero) { any |= static_cast<int64_t>(by_zero); }

  int64_t any = 0;
};

template <class T>
using Accumulator = double;

/// The fold that is carried from run to run. Floats add up as doubles.
template <class Fold>
struct Carried : Fold {};
template <>
struct Carried<Sum<float>> : Sum<double> {};

/// Folds element(i) over [begin, end) into `total`. Independent lanes let that vectorise.
template <class Fold, class Total, class Element>
BOXWRIGHT_INLINE void fold_run(Total& total, int64_t begin, int64_t end, Element element) {
  constexpr int64_t kLongest = 64 * kLanes;  // Bounds the rounding error of a float sum.
  while (end - begin >= kLanes) {
    typename Fold::Total lanes[kLanes];
#pragma omp simd
    for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] = Fold::start();
    for (const int64_t stop = smaller(end, begin + kLongest); begin + kLanes <= stop; begin += kLanes) {
#pragma GCC unroll 1
      for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] = Fold::merge(lanes[lane], element(begin + lane));
    }
#pragma GCC unroll 4
    for (int64_t width = kLanes / 2; width > 0; width /= 2) {
#pragma omp simd
      for (int64_t lane = 0; lane < width; ++lane) lanes[lane] = Fold::merge(lanes[lane], lanes[lane + width]);
    }
    total = Carried<Fold>::merge(total, lanes[0]);
  }
  for (; begin < end; ++begin) total = Carried<Fold>::merge(total, element(begin));
}

template <class Fold, class Output>
BOXWRIGHT_INLINE void put(const Box& box, Output* output, int64_t at, typename Fold::Total total) {
  static_assert(sizeof(total) <= kLargestTotal);
  if (box.totals) {
    static_cast<typename Fold::Total*>(box.totals)[at] = total;
  } else {
    output[at] = static_cast<Output>(Fold::result(total));
  }
}

template <class Fold, class Output>
void finish(const void* totals, int64_t boxes, int64_t outputs, void* output) {
  for (int64_t at = 0; at < outputs; ++at) {
    auto total = Fold::start();
    for (int64_t box = 0; box < boxes; ++box) {
      const char* own = static_cast<const char*>(totals) + box * outputs * kLargestTotal;
      total = Fold::merge(total, reinterpret_cast<const typename Fold::Total*>(own)[at]);
    }
    static_cast<Output*>(output)[at] = static_cast<Output>(Fold::result(total));
  }
}

}  // namespace boxwright::generated
