// What libstdc++'s headers use if the host's glibc has it, and the one that a wheel is linked against does not.
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <ctime>

namespace {

std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds now_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return since_epoch(now);
}

}  // namespace

extern "C" {

/// From 2.32. Zero says that there may be threads, which is always safe.
char __libc_single_threaded = 0;

/// From 2.30. It waits by the wall clock, as libstdc++ itself does on such a system.
int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock, const timespec* end) {
  // The caller checks its own clock on waking. A wait for ever would overflow here.
  const auto left = std::min<std::chrono::nanoseconds>(since_epoch(*end) - now_on(clock), std::chrono::hours(24));
  const auto until = (now_on(CLOCK_REALTIME) + left).count();
  const timespec deadline{until / std::nano::den, until % std::nano::den};
  return pthread_cond_timedwait(condition, mutex, &deadline);
}
}
