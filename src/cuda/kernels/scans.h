// Kernels in which each thread has a run of neighbouring elements. All need kScanBytes.
#pragma once

#include "cuda/kernels/base.h"

namespace boxwright::generated {

struct Run {
  /// The `number`th of `length` elements, cut at `limit`.
  Run(int64_t number, int64_t length, int64_t limit) : begin(number * length), end(smaller(begin + length, limit)) {}

  int64_t begin;
  int64_t end;
};

inline int64_t count_set(const Bool* mask, Run run) {
  int64_t count = 0;
  for (int64_t i = run.begin; i < run.end; ++i) count += mask[i] != 0;
  return count;
}

inline void count_nonzero(int64_t block, const Bool* mask, int64_t size, int64_t run, int64_t* counts, int64_t* total) {
  const int64_t count = sum_over_threads(count_set(mask, {block * kThreads + thread(), run, size})).all;
  if (thread() != 0) return;
  counts[block] = count;
  atomicAdd(for_atomics(total), count);
}

inline void list_nonzero(int64_t block, const Bool* mask, int64_t size, int64_t run, const int64_t* counts,
                         int64_t* positions) {
  int64_t earlier = 0;
  for (int64_t i = thread(); i < block; i += kThreads) earlier += counts[i];
  int64_t place = sum_over_threads(earlier).all;
  const Run own(block * kThreads + thread(), run, size);
  place += sum_over_threads(count_set(mask, own)).before;
  for (int64_t i = own.begin; i < own.end; ++i) {
    if (mask[i] != 0) positions[place++] = i;
  }
}

/// A block for each row.
template <class T, class Total>
void running_sums(int64_t block, const T* input, T* output, int64_t width) {
  const Run own(thread(), ceil_div(width, kThreads), width);
  Total total = 0;
  for (int64_t i = own.begin; i < own.end; ++i) total += static_cast<Total>(input[block * width + i]);
  total = sum_over_threads(total).before;
  for (int64_t i = own.begin; i < own.end; ++i) {
    total += static_cast<Total>(input[block * width + i]);
    output[block * width + i] = static_cast<T>(total);
  }
}

template <class T, class Number>
void post_element(int64_t /*block*/, const T* element, Number* slot) {
  if (thread() == 0) *slot = *element;
}

}  // namespace boxwright::generated
