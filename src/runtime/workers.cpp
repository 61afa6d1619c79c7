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

/// A busy wait. Most are over within microseconds, which a system call would add to. After that it yields, since there
/// may be more threads than cores.
class Spin {
 public:
  void relax() {
    if (++rounds_ > kRoundsBeforeYielding) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

 private:
  static constexpr int kRoundsBeforeYielding = 256;
  int64_t rounds_ = 0;
};

}  // namespace

Workers::Workers(int threads) : scratch_(std::max(threads, 1)), stretches_(scratch_.size()) {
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
  for (int64_t worker = 0, first = 0; worker < size(); ++worker) {
    stretches_[worker].next.store(first, std::memory_order_relaxed);
    first += count / size() + (worker < count % size() ? 1 : 0);
    stretches_[worker].end = first;
  }
  ++job_;
  if (asleep_ > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  drain(0);
  // Close the job, then wait only for the helpers that joined it: one that the system has not run costs nothing.
  ++job_;
  for (Spin spin; inside_ > 0; spin.relax()) {
    try {
      if (!failed_) poll();
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Workers::drain(int worker) {
  try {
    for (int turn = 0; turn < size(); ++turn) {
      Stretch& stretch = stretches_[(worker + turn) % size()];
      // Looking first leaves the line of a finished stretch shared.
      while (stretch.next.load(std::memory_order_relaxed) < stretch.end) {
        const int64_t index = stretch.next++;
        if (index >= stretch.end) break;
        poll(worker);
        (*task_)(index, worker);
      }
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
    Spin spin;
    for (const auto until = Clock::now() + kSpinTime; !called() && Clock::now() < until;) spin.relax();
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
