#include "progress.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>

namespace run {

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::say(const std::string& message) {
  hide();
  std::fprintf(stderr, "boxwright-run: %s\n", message.c_str());
}

void Progress::show(size_t done, size_t total) {
  if (!on_terminal_) return;
  const auto now = std::chrono::steady_clock::now();
  if (done == 0) start_ = now;
  std::fprintf(stderr, "\r\033[K%zu/%zu photos", done, total);
  if (done > 0) {
    const double each = std::chrono::duration<double>(now - start_).count() / static_cast<double>(done);
    const long left = std::lround(each * static_cast<double>(total - done));
    std::fprintf(stderr, ", %.2f s each, %ld:%02ld:%02ld left", each, left / 3600, left / 60 % 60, left % 60);
  }
  is_shown_ = true;
}

void Progress::hide() {
  if (is_shown_) std::fputs("\r\033[K", stderr);
  is_shown_ = false;
}

}  // namespace run
