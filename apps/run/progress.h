#pragma once

#include <chrono>
#include <cstddef>
#include <string>

namespace run {

/// Messages on standard error, and below them a line of progress if that is a terminal.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { hide(); }

  void say(const std::string& message);
  /// The pace is counted from the call with nothing done.
  void show(size_t done, size_t total);
  void hide();

 private:
  bool on_terminal_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace run
