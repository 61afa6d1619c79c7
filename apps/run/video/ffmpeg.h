#pragma once

#include <poll.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "video/child.h"

namespace run {

/// The lines that a child writes to a pipe.
class Lines {
 public:
  /// The child's end, which only the child may keep open.
  Descriptor take_far_end() { return std::move(pipe_.in); }

  bool has_ended() const { return !pipe_.out.is_open(); }
  pollfd to_poll() const { return {pipe_.out.get(), POLLIN, 0}; }

  /// Waits for some text, or for the end.
  void receive();
  /// The next of the whole lines that have been received.
  std::optional<std::string> next();

 private:
  Pipe pipe_;
  std::string text_;
  size_t taken_ = 0;
};

/// A filter that puts a line among FFmpeg's messages for each frame that has the entry "seen".
inline constexpr const char* kFrameMarker = "metadata=mode=print:key=seen";

/// A run of the `ffmpeg` program, of release 4.4 or later.
class Ffmpeg {
 public:
  /// Every frame goes to `output_file` once, with its own time. Throws what to install if there is no FFmpeg.
  Ffmpeg(const std::vector<std::string>& options, const std::string& output_file, int standard_input,
         int standard_output, int descriptor_3 = -1);

  /// Waits until one of the two is ready, and says which in `revents`. FFmpeg's messages are read meanwhile, since it
  /// would stop at a full pipe.
  void await(pollfd& first, pollfd* second = nullptr);

  /// Waits for it to end, and gives the error that says why, or nothing if it had none that matters.
  std::string finish();

  /// How many frames had passed `kFrameMarker` when it told of damage, if it has by now. Even under -xerror it goes on
  /// after most damage, but it tells before it gives a frame that is spoilt, or one from beyond a gap.
  std::optional<int64_t> frames_before_damage();

  void kill() const { child_->kill(); }

  /// Of the input in seconds, once FFmpeg has told it.
  std::optional<double> duration() const { return duration_; }

 private:
  void read_messages();
  void note(std::string_view message);
  void note_error(std::string_view sender, std::string message);
  void note_information(std::string_view message);

  Lines messages_;
  std::optional<Child> child_;
  std::optional<std::string> container_;  // Its name, once the input is open.
  int64_t marked_frames_ = 0;
  std::optional<int64_t> frames_before_damage_;
  std::map<std::string, std::string> early_errors_;  // The first of each sender, before the input was open.
  std::string first_early_error_;
  std::string first_error_;
  std::optional<double> duration_;
};

}  // namespace run
