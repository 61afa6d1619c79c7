#include "runtime/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <exception>
#include <thread>

#include "ir/error.h"
#include "runtime/cgroups.h"

namespace boxwright {

int available_threads() {
  cpu_set_t allowed;
  int64_t count = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) count = CPU_COUNT(&allowed);
  count = std::min(count, cpu_quota().value_or(count));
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
