#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/function_ref.h"
#include "runtime/memory.h"

namespace boxwright {

/// The threads and scratch memory of one call. The caller is worker 0, and only it may start work.
///
/// A team serves one call at a time, so concurrent calls never wait for each other. Tasks go to whoever is free:
/// for results to repeat, what a task computes must not depend on its worker or on `size()`.
class Workers {
 public:
  explicit Workers(int threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  int size() const { return static_cast<int>(scratch_.size()); }

  /// Runs task(index, worker) for each index in [0, count). The first exception cancels the rest and is rethrown.
  /// Calls do not nest.
  ///
  /// Each worker starts on a stretch of the indices of its own, and only then helps with the others'. It so streams
  /// through memory, and mostly meets the data that it had in the step before.
  void for_each(int64_t count, FunctionRef<void(int64_t, int)> task);

  /// Runs task(begin, end, worker) over [0, count), cut at multiples of `grain`.
  void for_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t, int)> task) {
    grain = std::max<int64_t>(grain, 1);
    for_each(ceil_div(count, grain),
             [&](int64_t index, int worker) { task(index * grain, std::min(count, (index + 1) * grain), worker); });
  }

  /// Uninitialised memory of `worker`'s own, valid until it asks again.
  template <class T>
  T* scratch(int worker, int64_t count) {
    scratch_[worker].reserve(count * static_cast<int64_t>(sizeof(T)));
    return scratch_[worker].as<T>();
  }

  /// Uninitialised memory for all workers, valid until the caller asks again. Ask outside `for_each`.
  template <class T>
  T* shared_scratch(int64_t count) {
    shared_scratch_.reserve(count * static_cast<int64_t>(sizeof(T)));
    return shared_scratch_.as<T>();
  }

  /// `check` may throw to stop the call. It runs on worker 0, a few times a second.
  void set_interrupt_check(std::function<void()> check);

  /// Throws if the call should stop. `for_each` polls between tasks; a long task should poll too.
  void poll(int worker = 0);

 private:
  struct alignas(kCacheLine) Stretch {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void serve(int worker);
  void drain(int worker);
  void stop();

  std::vector<Block> scratch_;
  Block shared_scratch_;
  std::function<void()> interrupt_check_;
  std::chrono::steady_clock::time_point next_check_;

  const FunctionRef<void(int64_t, int)>* task_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
  std::vector<Stretch> stretches_;
  alignas(kCacheLine) std::atomic<uint64_t> job_ = 0;  // Odd while a job is open to helpers.
  std::atomic<int> inside_ = 0;
  std::atomic<int> asleep_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

}  // namespace boxwright
