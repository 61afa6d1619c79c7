#pragma once

#include "cuda/kernels/base.h"

namespace boxwright::generated {

/// All of up to 16 KiB, or else 8 bytes from each of 2048 equal shares, and the last.
inline uint64_t hash_of(const uint8_t* bytes, int64_t size) {
  constexpr int64_t kSamples = 2048;
  const int64_t share = larger<int64_t>(size / kSamples, 8);
  uint64_t sum = 0;
  for (int64_t sample = thread(); sample <= kSamples; sample += kThreads) {
    // The place in a share varies, since an even spacing could land on the same filter tap every time.
    const int64_t start =
        sample == kSamples ? larger<int64_t>(size - 8, 0) : sample * share + sample * 2654435761 % (share - 7);
    uint64_t mixed = sample;
    for (int64_t i = start; i < start + 8 && i < size; ++i) {
      mixed = (mixed ^ mixed >> 29 ^ bytes[i]) * 0xBF58'476D'1CE4'E5B9;
    }
    sum += mixed;
  }
  return sum_over_threads(sum).all;
}

/// The words are the output, the place of the first hash in it, the count, and for each tensor its address, its size
/// and the hash that it should have. With a place below 0, the output is the mailbox, which learns of any difference.
// NOLINTNEXTLINE(performance-unnecessary-value-param): a kernel takes no references.
extern "C" __global__ void __launch_bounds__(kThreads) fingerprint(const __grid_constant__ Words<kMostWords> words) {
  int64_t* output = words.at[0];
  for (int64_t block = blockIdx.x; block < words.at[2].i; block += gridDim.x) {
    const Word* own = words.at + 3 * (block + 1);
    const auto hash = static_cast<int64_t>(hash_of(own[0], own[1].i));
    if (thread() != 0) continue;
    if (words.at[1].i >= 0) {
      output[words.at[1].i + block] = hash;
    } else if (hash != own[2].i) {
      output[kStale] = 1;
    }
  }
}

}  // namespace boxwright::generated
