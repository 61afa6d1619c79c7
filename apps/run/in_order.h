#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace run {

/// Does tasks on several threads, and hands them back in the order in which they were made.
template <class Task>
class InOrder {
 public:
  struct Stages {
    /// One thread calls it at a time. No thread ends before it has given nothing, or has been asked to stop.
    std::function<std::optional<Task>(const std::stop_token&)> make;
    /// Whether a task may start only once all before it have been dealt with.
    std::function<bool(const Task&)> waits_its_turn;
    std::function<void(Task&)> work;
    /// How many tasks may be worked on at once. As many again may wait, done, for an earlier one.
    std::function<size_t()> width;
  };

  explicit InOrder(Stages stages) : stages_(std::move(stages)) {}
  InOrder(const InOrder&) = delete;
  InOrder& operator=(const InOrder&) = delete;
  ~InOrder() { stop_.request_stop(); }

  /// The next task, once it is done. Calling this says that the one before it has been dealt with.
  std::optional<Task> take() {
    std::unique_lock lock(mutex_);
    dealt_with_ = taken_;
    while (threads_.size() < stages_.width()) threads_.emplace_back([this] { serve(); });
    changed_.notify_all();
    changed_.wait(lock, [&] { return failure_ || done_.contains(taken_) || (is_exhausted_ && taken_ == made_); });
    if (failure_) std::rethrow_exception(failure_);
    if (!done_.contains(taken_)) return std::nullopt;
    return std::move(done_.extract(taken_++).mapped());
  }

 private:
  void serve() {
    try {
      while (do_one(stop_.get_token())) {
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
    changed_.notify_all();
  }

  bool do_one(const std::stop_token& stop) {
    std::unique_lock making(making_);
    std::unique_lock lock(mutex_);
    const auto has_room = [&] { return working_ < stages_.width() && made_ - dealt_with_ < 2 * stages_.width(); };
    changed_.wait(lock, stop, [&] { return is_exhausted_ || has_room(); });
    if (is_exhausted_ || stop.stop_requested()) return false;
    lock.unlock();
    std::optional<Task> task = stages_.make(stop);
    const bool waits = task && stages_.waits_its_turn(*task);
    lock.lock();
    is_exhausted_ = !task;
    if (is_exhausted_) return false;
    const size_t index = made_++;
    ++working_;
    making.unlock();
    if (waits && !changed_.wait(lock, stop, [&] { return dealt_with_ == index; })) return false;
    lock.unlock();
    stages_.work(*task);
    lock.lock();
    --working_;
    done_.emplace(index, std::move(*task));
    changed_.notify_all();
    return true;
  }

  Stages stages_;
  std::stop_source stop_;
  std::mutex making_;
  std::mutex mutex_;  // For all below.
  std::condition_variable_any changed_;
  size_t made_ = 0;
  size_t working_ = 0;
  size_t taken_ = 0;
  size_t dealt_with_ = 0;
  bool is_exhausted_ = false;
  std::map<size_t, Task> done_;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;  // Last, so that they have ended before the rest goes.
};

}  // namespace run
