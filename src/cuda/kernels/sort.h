// Sorting and top-k. A block sorts each tile of a row, and passes then merge the sorted runs, several at once. A run
// keeps only its best k. No two entries are equal, so an entry's place is the number of those before it.
#pragma once

#include "cuda/kernels/base.h"

namespace boxwright::generated {

struct Ranked {
  bool operator<(const Ranked& other) const { return key != other.key ? key < other.key : index < other.index; }

  uint64_t key;  // Ascends from best to worst.
  int64_t index;
};

/// The runs of a row lie one after the other, and rows lie `stride` apart.
struct Rows {
  int64_t count;
  int64_t width;
  int64_t k;
  int64_t stride;
};

/// NaN is greatest, and -0 equals 0.
template <class T>
uint64_t key_of(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (kIsReal<T>) {
    if (::isnan(value)) return ~uint64_t{0};
    uint64_t bits = 0;
    if constexpr (kSame<T, float>) {
      bits = uint64_t{bits_as<uint32_t>(value)} << 32;
    } else {
      bits = bits_as<uint64_t>(value);
    }
    return bits < kSign ? bits + kSign : kSign - (bits - kSign);
  } else {
    return static_cast<uint64_t>(value) ^ kSign;
  }
}

/// A bitonic sort. Needs kSortBytes.
template <class T>
void sort_tiles(int64_t block, Rows rows, bool largest, const T* input, Ranked* output) {
  const int64_t tile = take(block, ceil_div(rows.width, kSortTile));
  const int64_t first = tile * kSortTile;
  const int count = static_cast<int>(smaller<int64_t>(rows.width - first, kSortTile));
  int size = 1;
  while (size < count) size *= 2;

  auto* entries = shared<Ranked>();
  for (int i = thread(); i < size; i += kThreads) {
    const uint64_t key = i < count ? key_of(input[block * rows.width + first + i]) : 0;
    entries[i] = {i >= count ? ~uint64_t{0} : largest ? ~key : key, first + i};
  }
  __syncthreads();
  for (int length = 2; length <= size; length *= 2) {
    for (int gap = length / 2; gap > 0; gap /= 2) {
      for (int pair = thread(); pair < size / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Ranked a = entries[low];
        const Ranked b = entries[low + gap];
        if ((b < a) != ((low & length) == 0)) continue;
        entries[low] = b;
        entries[low + gap] = a;
      }
      __syncthreads();
    }
  }
  const int64_t kept = smaller<int64_t>(rows.k, kSortTile);
  for (int i = thread(); i < count && i < kept; i += kThreads)
    output[block * rows.stride + tile * kept + i] = entries[i];
}

inline int64_t count_before(const Ranked* run, int64_t length, Ranked entry) {
  int64_t low = 0;
  while (low < length) {
    const int64_t middle = (low + length) / 2;
    if (run[middle] < entry) {
      low = middle + 1;
    } else {
      length = middle;
    }
  }
  return low;
}

/// Each run stands for `span` elements, and `fan` of them become one.
inline void merge_runs(int64_t block, Rows rows, int64_t span, int64_t fan, const Ranked* input, Ranked* output) {
  const int64_t kept = smaller(rows.k, span);
  const int64_t merged = smaller(rows.k, span * fan);
  const int64_t runs = ceil_div(rows.width, span);
  const auto length_of = [&](int64_t run) { return smaller(kept, rows.width - run * span); };
  for_each_element(block, rows.count * runs * kept, [&](int64_t row) {
    int64_t place = take(row, kept);
    const int64_t own = take(row, runs);
    if (place >= length_of(own)) return;
    const Ranked* entries = input + row * rows.stride;
    const Ranked entry = entries[own * kept + place];
    const int64_t group = own / fan;
    for (int64_t run = group * fan; run < smaller(runs, (group + 1) * fan) && place < merged; ++run) {
      if (run != own) place += count_before(entries + run * kept, length_of(run), entry);
    }
    if (place < merged) output[row * rows.stride + group * merged + place] = entry;
  });
}

template <class T>
void write_best(int64_t block, Rows rows, const Ranked* sorted, const T* input, T* values, int64_t* indices) {
  for_each_element(block, rows.count * rows.k, [&](const int64_t at) {
    int64_t row = at;
    const int64_t place = take(row, rows.k);
    const int64_t index = sorted[row * rows.stride + place].index;
    values[at] = input[row * rows.width + index];
    indices[at] = index;
  });
}

}  // namespace boxwright::generated
