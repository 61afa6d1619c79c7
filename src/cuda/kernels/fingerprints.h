// A tensor's fingerprint is the sum of its 8-byte words, each mixed with its address. A sum has no order, so any number
// of blocks may add to it, and several tensors to one total. The mixing can be undone, so a write within one word
// always changes the sum.
#pragma once

#include "cuda/kernels/base.h"

namespace boxwright::generated {

/// What a thread reads at once.
struct alignas(kFingerprintLoadBytes) WordPair {
  uint64_t low;
  uint64_t high;
};

/// The multipliers are SplitMix64's. Shifts by 32 cost a GPU nothing.
inline uint64_t mixed(uint64_t word, uint64_t address) {
  word += address * 0x9E37'79B9'7F4A'7C15;
  word = (word ^ word >> 32) * 0xBF58'476D'1CE4'E5B9;
  word = (word ^ word >> 32) * 0x94D0'49BB'1331'11EB;
  return word ^ word >> 32;
}

inline const uint8_t* byte_at(int64_t address) { return Word{address}; }

inline uint64_t hash_of_pair(int64_t address) {
  const WordPair pair = *reinterpret_cast<const WordPair*>(byte_at(address));
  return mixed(pair.low, address) + mixed(pair.high, address + 8);
}

/// For a word at a tensor's edge. What lies outside [begin, end) is not read.
inline uint64_t hash_of_part(int64_t address, int64_t begin, int64_t end) {
  uint64_t word = 0;
  for (int64_t at = larger(address, begin); at < smaller(address + 8, end); ++at) word = word << 8 | *byte_at(at);
  return mixed(word, address);
}

/// This thread's part of the `share`th block's work on the bytes in [begin, end).
inline uint64_t hash_of_share(int64_t share, int64_t begin, int64_t end) {
  constexpr int64_t kStep = int64_t{kThreads} * kFingerprintLoadBytes;
  const int64_t start = first_load_of(begin) + share * kFingerprintShareBytes;
  const int64_t own = start + int64_t{thread()} * kFingerprintLoadBytes;
  uint64_t sum = 0;
  if (start >= begin && start + kFingerprintShareBytes <= end) {
    // With no test between them, all of a thread's loads are in flight together.
    for (int i = 0; i < kFingerprintShareBytes / kStep; ++i) sum += hash_of_pair(own + i * kStep);
    return sum;
  }
  for (int64_t at = own; at < smaller(start + kFingerprintShareBytes, end); at += kStep) {
    const bool is_whole = at >= begin && at + kFingerprintLoadBytes <= end;
    sum += is_whole ? hash_of_pair(at) : hash_of_part(at, begin, end) + hash_of_part(at + 8, begin, end);
  }
  return sum;
}

/// The words are the first sum's address, how far apart the sums lie (0 for one total), and the count. Then each tensor
/// has the number of the block after its last, and its first and end addresses. Needs kScanBytes.
// NOLINTNEXTLINE(performance-unnecessary-value-param): a kernel takes no references.
extern "C" __global__ void __launch_bounds__(kThreads) fingerprint(const __grid_constant__ Words<kMostWords> words) {
  int64_t* sums = words.at[0];
  const auto count = static_cast<int>(words.at[2].i);
  const auto entry = [&](int tensor) { return words.at + 3 * (tensor + 1); };
  for (int64_t block = blockIdx.x; block < entry(count - 1)->i; block += gridDim.x) {
    int tensor = 0;
    for (int last = count - 1; tensor < last;) {
      const int middle = (tensor + last) / 2;
      if (block < entry(middle)->i) {
        last = middle;
      } else {
        tensor = middle + 1;
      }
    }
    const int64_t share = block - (tensor > 0 ? entry(tensor - 1)->i : 0);
    const uint64_t sum = sum_over_threads(hash_of_share(share, entry(tensor)[1].i, entry(tensor)[2].i)).all;
    if (thread() == 0) atomicAdd(for_atomics(sums + tensor * words.at[1].i), sum);
  }
}

}  // namespace boxwright::generated
