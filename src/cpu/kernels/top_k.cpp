// Values become unsigned keys that ascend from best to worst. A large share of a row is radix-sorted. A small share is
// selected in one scan, which admits only what beats the k-th best so far.
#include "cpu/kernels/top_k.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>

#include "cpu/kernels/grain.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kKeysPerPoll = 1 << 20;

struct Entry {
  uint64_t key;
  int64_t index;

  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : index < other.index; }
};

template <class T>
uint64_t key_of(T value, bool largest) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  Bits key = std::bit_cast<Bits>(value) ^ kSign;
  if constexpr (std::is_floating_point_v<T>) {
    if (key < kSign) key = kSign - key;  // Negative numbers run backwards, and -0 lands on 0.
    if (std::isnan(value)) key = ~Bits{0};
  }
  return largest ? static_cast<Bits>(~key) : key;
}

/// Stable. Returns whichever of the two buffers holds the result.
Entry* radix_sort(Entry* entries, Entry* spare, int64_t count, Workers& workers, int worker) {
  uint64_t varying = 0;
  for (int64_t i = 0; i < count; ++i) varying |= entries[i].key ^ entries[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 255) == 0) continue;
    if (count >= kKeysPerPoll) workers.poll(worker);
    std::array<int64_t, 256> starts{};
    for (int64_t i = 0; i < count; ++i) ++starts[entries[i].key >> shift & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i) spare[starts[entries[i].key >> shift & 255]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

template <class T>
struct Ranker {
  int64_t k;
  bool largest;
  Workers& workers;

  /// The best k of a row, in order.
  const Entry* rank(const T* row, int64_t width, int worker) const {
    constexpr int64_t kShortRow = 64;
    if (k > width / 16 && width > kShortRow) {
      Entry* entries = workers.scratch<Entry>(worker, 2 * width);
      for (int64_t i = 0; i < width; ++i) entries[i] = {key_of(row[i], largest), i};
      return radix_sort(entries, entries + width, width, workers, worker);
    }
    Entry* entries = select(row, 0, width, worker);
    std::sort(entries, entries + k);
    return entries;
  }

  /// The best k of [begin, end), in no order.
  Entry* select(const T* row, int64_t begin, int64_t end, int worker) const {
    constexpr int64_t kBlock = 16;
    const int64_t capacity = std::min(2 * k + kBlock, end - begin);
    Entry* entries = workers.scratch<Entry>(worker, capacity + kBlock);
    int64_t count = 0;
    for (; count < capacity; ++count, ++begin) entries[count] = {key_of(row[begin], largest), begin};
    while (true) {
      std::nth_element(entries, entries + k - 1, entries + count);
      if (begin >= end) return entries;
      const Entry worst = entries[k - 1];
      for (count = k; count < capacity && begin < end; begin += kBlock) {
        if (begin % kKeysPerPoll < kBlock) workers.poll(worker);
        if (begin + kBlock <= end && all_lose<kBlock>(row + begin, row[worst.index])) continue;
        for (int64_t i = begin; i < std::min(end, begin + kBlock); ++i) {
          entries[count] = {key_of(row[i], largest), i};
          count += entries[count].key < worst.key;
        }
      }
    }
  }

  /// A quick test that vectorises. It leaves NaN to the keys.
  template <int64_t kCount>
  bool all_lose(const T* values, T bar) const {
    int losers = 0;
    if (largest) {
#pragma GCC unroll 1
      for (int64_t i = 0; i < kCount; ++i) losers += values[i] <= bar;
    } else {
#pragma GCC unroll 1
      for (int64_t i = 0; i < kCount; ++i) losers += values[i] >= bar;
    }
    return losers == kCount;
  }

  /// As `rank`, with each worker scanning a part. The order is total, so how the row is cut does not show.
  const Entry* rank_in_parts(const T* row, int64_t width, int64_t parts, Block& memory) const {
    memory.reserve(parts * k * int64_t{sizeof(Entry)});
    auto* entries = memory.as<Entry>();
    workers.for_each(parts, [&](int64_t part, int worker) {
      std::copy_n(select(row, part * width / parts, (part + 1) * width / parts, worker), k, entries + part * k);
    });
    std::nth_element(entries, entries + k, entries + parts * k);
    std::sort(entries, entries + k);
    return entries;
  }
};

}  // namespace

template <class T>
void top_k(const T* input, T* values, int64_t* indices, int64_t rows, int64_t width, int64_t k, bool largest,
           Workers& workers) {
  if (k < 0 || k > width) bad_input("top_k: expected k from 0 to the dimension's size of ", width, ", but got ", k);
  if (k == 0) return;
  const Ranker<T> ranker{k, largest, workers};
  const auto write = [&](int64_t row, const Entry* best) {
    for (int64_t i = 0; i < k; ++i) {
      values[row * k + i] = input[row * width + best[i].index];
      indices[row * k + i] = best[i].index;
    }
  };

  const int64_t parts = std::min<int64_t>(workers.size(), width / std::max<int64_t>(64 * k, 65536));
  if (rows < parts) {
    Block memory;
    for (int64_t row = 0; row < rows; ++row)
      write(row, ranker.rank_in_parts(input + row * width, width, parts, memory));
    return;
  }
  workers.for_ranges(rows, grain_for(4 * width), [&](int64_t begin, int64_t end, int worker) {
    for (int64_t row = begin; row < end; ++row) write(row, ranker.rank(input + row * width, width, worker));
  });
}

template void top_k(const float*, float*, int64_t*, int64_t, int64_t, int64_t, bool, Workers&);
template void top_k(const double*, double*, int64_t*, int64_t, int64_t, int64_t, bool, Workers&);
template void top_k(const int64_t*, int64_t*, int64_t*, int64_t, int64_t, int64_t, bool, Workers&);

}  // namespace boxwright::cpu
