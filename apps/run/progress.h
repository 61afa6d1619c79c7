#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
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
  void show(size_t done, size_t total, const char* things);
  /// The same for a video, whose pace is counted from the first frame that is shown. Times are in seconds.
  void show_frame(size_t done, size_t total, int64_t frame, double time, std::optional<double> duration);
  void hide();

 private:
  bool on_terminal_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point start_of_video_;
  int64_t frames_shown_ = 0;
};

}  // namespace run
