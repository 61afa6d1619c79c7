#include "runtime/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <exception>
#include <fstream>
#include <thread>

#include "ir/error.h"
#include "runtime/memory.h"

namespace boxwright {
namespace {

/// Zero if there is none.
int64_t cpu_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream unified("/sys/fs/cgroup/cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

}  // namespace

int available_threads() {
  cpu_set_t allowed;
  int64_t count = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) count = CPU_COUNT(&allowed);
  if (const int64_t quota = cpu_quota()) count = std::min(count, quota);
  return static_cast<int>(std::clamp<int64_t>(count, 1, kMostThreads));
}

void run_with_stack(size_t bytes, FunctionRef<void()> task) {
  struct Job {
    FunctionRef<void()> task;
    std::exception_ptr failure;
  } job{task, nullptr};
  const auto start = [](void* given) -> void* {
    auto* running = static_cast<Job*>(given);
    try {
      running->task();
    } catch (...) {
      running->failure = std::current_exception();
    }
    return nullptr;
  };

  pthread_attr_t settings;
  pthread_attr_init(&settings);
  pthread_attr_setstacksize(&settings, bytes);
  pthread_t thread{};
  const int status = pthread_create(&thread, &settings, start, &job);
  pthread_attr_destroy(&settings);
  if (status != 0)
    fail(ErrorKind::memory, "out of memory: cannot start a thread with a stack of ", bytes >> 20, " MiB");
  pthread_join(thread, nullptr);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace boxwright
