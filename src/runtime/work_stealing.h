#pragma once

#include <atomic>
#include <vector>

#include "runtime/workers.h"

namespace boxwright {

/// As Workers::for_each, but each worker starts on a stretch of its own, and only then helps with the others'. It so
/// streams through memory, and mostly meets the elements that it had in the loop before.
template <class Task>
void for_each_with_stealing(Workers& workers, int64_t count, const Task& task) {
  struct alignas(kCacheLine) Stretch {
    std::atomic<int64_t> taken = 0;
  };
  const int64_t size = workers.size();
  if (size == 1 || count <= size) return workers.for_each(count, task);
  std::vector<Stretch> stretches(size);
  workers.for_each(size, [&](int64_t, int worker) {
    for (int64_t turn = 0; turn < size; ++turn) {
      const int64_t stretch = (worker + turn) % size;
      const int64_t first = count * stretch / size;
      const int64_t length = count * (stretch + 1) / size - first;
      for (int64_t at = stretches[stretch].taken++; at < length; at = stretches[stretch].taken++) {
        workers.poll(worker);
        task(first + at, worker);
      }
    }
  });
}

}  // namespace boxwright
