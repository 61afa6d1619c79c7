#include "progress.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

namespace run {
namespace {

std::string as_clock(double seconds) {
  const long whole = std::lround(std::max(seconds, 0.0));
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
  return text.data();
}

}  // namespace

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::say(const std::string& message) {
  hide();
  std::fprintf(stderr, "boxwright-run: %s\n", message.c_str());
}

void Progress::show(size_t done, size_t total, const char* things) {
  if (!on_terminal_) return;
  frames_shown_ = 0;
  const auto now = std::chrono::steady_clock::now();
  if (done == 0) start_ = now;
  std::fprintf(stderr, "\r\033[K%zu/%zu %s", done, total, things);
  if (done > 0) {
    const double each = std::chrono::duration<double>(now - start_).count() / static_cast<double>(done);
    std::fprintf(stderr, ", %.2f s each, %s left", each, as_clock(each * static_cast<double>(total - done)).c_str());
  }
  is_shown_ = true;
}

void Progress::show_frame(size_t done, size_t total, int64_t frame, double time, std::optional<double> duration) {
  if (!on_terminal_) return;
  const auto now = std::chrono::steady_clock::now();
  if (frames_shown_ == 0) start_of_video_ = now;
  const std::string place =
      "frame " + std::to_string(frame) + ", " + as_clock(time) + (duration ? " of " + as_clock(*duration) : "");
  std::fprintf(stderr, "\r\033[K%zu/%zu files; %s", done, total, place.c_str());
  if (frames_shown_ > 0) {
    const double elapsed = std::chrono::duration<double>(now - start_of_video_).count();
    std::fprintf(stderr, ", %.1f frames/s", static_cast<double>(frames_shown_) / elapsed);
  }
  ++frames_shown_;
  is_shown_ = true;
}

void Progress::hide() {
  if (is_shown_) std::fputs("\r\033[K", stderr);
  is_shown_ = false;
}

}  // namespace run
