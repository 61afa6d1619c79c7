#include "runtime/workers.h"

#include <system_error>
#include <utility>

#include "ir/error.h"

namespace boxwright {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to span the gap between two kernels, short enough not to fight PyTorch's threads after a call.
constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr auto kCheckInterval = std::chrono::milliseconds(100);

/// Unwinds a task after another has failed.
struct Cancelled {};

/// One round of a busy wait. It yields, since there may be more threads than cores.
void relax() {
#if defined(__x86_64__)
  for (int i = 0; i < 16; ++i) __builtin_ia32_pause();
#endif
  std::this_thread::yield();
}

}  // namespace

Workers::Workers(int threads) : scratch_(std::max(threads, 1)) {
  try {
    for (int worker = 1; worker < threads; ++worker) threads_.emplace_back([this, worker] { serve(worker); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::memory, "cannot start ", threads, " threads: ", error.what());
  }
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::set_interrupt_check(std::function<void()> check) {
  interrupt_check_ = std::move(check);
  next_check_ = Clock::now() + kCheckInterval;
}

void Workers::poll(int worker) {
  if (failed_.load(std::memory_order_relaxed)) throw Cancelled();
  if (worker != 0 || !interrupt_check_ || Clock::now() < next_check_) return;
  interrupt_check_();
  next_check_ = Clock::now() + kCheckInterval;
}

void Workers::for_each(int64_t count, FunctionRef<void(int64_t, int)> task) {
  if (count <= 1 || threads_.empty()) {
    for (int64_t index = 0; index < count; ++index) {
      poll();
      task(index, 0);
    }
    return;
  }

  task_ = &task;
  count_ = count;
  next_ = 0;
  ++job_;
  if (asleep_ > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  drain(0);
  // Close the job, then wait only for the helpers that joined it: one that the system has not run costs nothing.
  ++job_;
  while (inside_ > 0) {
    try {
      if (!failed_) poll();
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    relax();
  }
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Workers::drain(int worker) {
  try {
    for (int64_t index = next_++; index < count_; index = next_++) {
      poll(worker);
      (*task_)(index, worker);
    }
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
}

void Workers::serve(int worker) {
  uint64_t last_job = 0;
  const auto called = [&] {
    const uint64_t job = job_;
    return stopping_ || (job % 2 == 1 && job != last_job);
  };
  while (true) {
    for (const auto until = Clock::now() + kSpinTime; !called() && Clock::now() < until;) relax();
    if (!called()) {
      std::unique_lock lock(mutex_);
      ++asleep_;
      wake_.wait(lock, called);
      --asleep_;
    }
    if (stopping_) return;

    ++inside_;
    if (const uint64_t job = job_; job % 2 == 1) {
      last_job = job;
      drain(worker);
    }
    --inside_;
  }
}

}  // namespace boxwright
