#pragma once

#include <atomic>
#include <vector>

#include "runtime/workers.h"

namespace boxwright {

/// As Workers::for_each, but each worker starts on a stretch of its own, and only then helps with the others'. It so
/// streams through memory, and mostly meets the elements that it had in the loop before.
template <class Task>
void for_each_by_shares(Workers& workers, int64_t count, const Task& task) {
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> taken = 0;
  };
  const int64_t size = workers.size();
  if (size == 1 || count <= size) return workers.for_each(count, task);
  std::vector<Share> shares(size);
  workers.for_each(size, [&](int64_t, int worker) {
    for (int64_t turn = 0; turn < size; ++turn) {
      const int64_t share = (worker + turn) % size;
      const int64_t first = count * share / size;
      const int64_t length = count * (share + 1) / size - first;
      for (int64_t at = shares[share].taken++; at < length; at = shares[share].taken++) {
        workers.poll(worker);
        task(first + at, worker);
      }
    }
  });
}

}  // namespace boxwright
