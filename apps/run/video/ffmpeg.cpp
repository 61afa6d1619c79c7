#include "video/ffmpeg.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <system_error>

namespace run {
namespace {

/// Release 5.1 gave the option a new name, and the old one is on its way out.
std::string frame_rate_option() {
  static const bool has_new_name = Child({"ffmpeg", "-fps_mode", "passthrough", "-version"}, {-1, -1, -1}).wait() == 0;
  return has_new_name ? "-fps_mode" : "-vsync";
}

/// Whole frames come with these. The first are of a clip that was cut from a longer one without encoding it again, then
/// there are two of the notes that cameras put beside the pixels, and the last is of frames that are closer together
/// than their stream's rate says.
bool is_harmless(std::string_view error) {
  constexpr std::array kSigns{"co located POCs unavailable",
                              "mmco: unref short failure",
                              "number of reference frames",
                              "unable to decode APP fields",
                              "SEI type",
                              "non monotonically increasing dts"};
  return std::ranges::any_of(kSigns, [&](const char* sign) { return error.find(sign) != std::string_view::npos; });
}

/// Nothing is read after these, so the frames that are still on their way are good.
bool is_end_of_file(std::string_view error) {
  return error.starts_with("File ended prematurely") || error.ends_with("partial file");
}

}  // namespace

void Lines::receive() {
  constexpr size_t kLongestLine = 1 << 16;
  text_.erase(0, std::exchange(taken_, 0));
  if (text_.size() > kLongestLine && text_.find('\n') == std::string::npos) text_.resize(kLongestLine);
  std::array<char, 4096> buffer{};
  const ssize_t count = read(pipe_.out.get(), buffer.data(), buffer.size());
  if (count > 0) text_.append(buffer.data(), count);
  if (count == 0 || (count < 0 && errno != EINTR)) pipe_.out = {};
}

std::optional<std::string> Lines::next() {
  const size_t end = text_.find('\n', taken_);
  if (end == std::string::npos) return std::nullopt;
  const size_t start = std::exchange(taken_, end + 1);
  return text_.substr(start, end - start);
}

Ffmpeg::Ffmpeg(const std::vector<std::string>& options, const std::string& output_file, int standard_input,
               int standard_output, int descriptor_3) {
  std::vector<std::string> command{"ffmpeg", "-hide_banner", "-nostdin", "-nostats", "-loglevel", "repeat+level+info"};
  command.insert(command.end(), options.begin(), options.end());
  try {
    command.insert(command.end(), {frame_rate_option(), "passthrough", output_file});
    child_.emplace(command, std::vector{standard_input, standard_output, messages_.take_far_end().get(), descriptor_3});
  } catch (const std::system_error& error) {
    if (error.code().value() != ENOENT) throw std::runtime_error("cannot start ffmpeg: " + error.code().message());
    throw std::runtime_error(
        "a video needs the program ffmpeg, which is not on the PATH; on Debian or Ubuntu: sudo apt-get install ffmpeg");
  }
}

void Ffmpeg::await(pollfd& first, pollfd* second) {
  std::array<pollfd, 3> all{};
  while (all[0].revents == 0 && all[1].revents == 0) {
    all = {first, second ? *second : pollfd{-1, 0, 0}, messages_.to_poll()};
    all[0].revents = all[1].revents = 0;
    if (poll(all.data(), all.size(), -1) < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
    if (all[2].revents != 0) read_messages();
  }
  first = all[0];
  if (second) *second = all[1];
}

std::string Ffmpeg::finish() {
  while (!messages_.has_ended()) read_messages();
  const int status = child_->wait();
  if (!first_error_.empty() || status == 0) return first_error_;
  if (!first_early_error_.empty()) return first_early_error_;
  return WIFEXITED(status) ? "it ended with status " + std::to_string(WEXITSTATUS(status))
                           : "it was killed by signal " + std::to_string(WTERMSIG(status));
}

std::optional<int64_t> Ffmpeg::frames_before_damage() {
  for (pollfd messages = messages_.to_poll(); poll(&messages, 1, 0) > 0; messages = messages_.to_poll()) {
    read_messages();
  }
  return frames_before_damage_;
}

void Ffmpeg::read_messages() {
  messages_.receive();
  while (const auto line = messages_.next()) note(*line);
}

// A message looks like "[h264 @ 0x5581] [error] no frame!", with any number of senders before its level.
void Ffmpeg::note(std::string_view message) {
  std::string_view sender;
  std::string_view tag;
  for (size_t end = 0; message.starts_with('[') && (end = message.find("] ")) != std::string_view::npos;) {
    tag = message.substr(1, end - 1);
    message.remove_prefix(end + 2);
    if (tag.find(" @ ") == std::string_view::npos) break;
    sender = tag.substr(0, tag.find(" @ "));
  }
  if (sender.starts_with("Parsed_metadata") && message.starts_with("frame:")) ++marked_frames_;
  if (tag == "info") note_information(message);
  if (tag == "error" || tag == "fatal" || tag == "panic") note_error(sender, std::string(message));
}

void Ffmpeg::note_error(std::string_view sender, std::string message) {
  if (is_harmless(message)) return;
  // While the input is opened, most containers' errors are about their headers, but these two skip frames then too.
  const bool is_among_frames = container_ || sender.ends_with("matroska,webm") || sender.ends_with("flv");
  if (is_among_frames && !is_end_of_file(message) && !frames_before_damage_) frames_before_damage_ = marked_frames_;
  if (!first_error_.empty()) return;
  std::ranges::replace_if(
      message, [](unsigned char byte) { return byte < ' '; }, '?');
  if (container_) {
    first_error_ = std::move(message);
    return;
  }
  if (first_early_error_.empty()) first_early_error_ = message;
  early_errors_.try_emplace(std::string(sender), std::move(message));
}

void Ffmpeg::note_information(std::string_view message) {
  constexpr std::string_view kOpening = "Input #0, ";
  if (!container_ && message.starts_with(kOpening)) {
    // While it opens the input, FFmpeg tries some frames. Decoders complain if a recording begins between key frames,
    // and see any real damage again later. But the container is read only once.
    message.remove_prefix(kOpening.size());
    container_ = message.substr(0, message.find(", from "));
    for (const auto& [sender, error] : early_errors_) {
      if (sender.ends_with(*container_) || sender.starts_with("in#")) first_error_ = error;
    }
  }
  if (duration_ || !message.starts_with("  Duration: ")) return;
  double hours = 0;
  double minutes = 0;
  double seconds = 0;
  if (std::sscanf(std::string(message).c_str(), " Duration: %lf:%lf:%lf", &hours, &minutes, &seconds) == 3) {
    duration_ = 3600 * hours + 60 * minutes + seconds;
  }
}

}  // namespace run
