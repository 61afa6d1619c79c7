#include "tasks.h"

#include "digests.h"

namespace run {

std::optional<Task> Tasks::next(const std::stop_token& stop) {
  if (index_ == files_.size()) return std::nullopt;
  const Photo& file = files_[index_];
  if (!file.is_video) return Task{&files_[index_++], Task::Kind::photo, {file.identity}};

  Task end{&file, Task::Kind::end_of_video};
  try {
    if (!reader_) open(file);
    if (std::optional<Frame> frame = next_frame(file, stop)) {
      return Task{&file, Task::Kind::frame, source_, std::move(*frame), reader_->duration()};
    }
    end.source = source_;
    end.source.frames = reader_->frames_so_far();
  } catch (const std::exception&) {
    end.failure = std::current_exception();
  }
  reader_.reset();
  ++index_;
  return end;
}

// Frames are decoded from the start even to resume, since only counting them gives their numbers.
void Tasks::open(const Photo& video) {
  source_ = {video.identity};
  const bool is_resumed = earlier_.videos.contains(video.identity);
  if (knows_sources_ && !is_stream(video)) {
    source_.stamp = stamp_of_file(video.path);
    if (is_resumed) source_.digest = earlier_.done.at(video.identity);
    if (source_.digest.empty()) source_.digest = digest_of_file(video.path);
  }
  // An overlay needs every frame again. A stream's last recorded frame is run again to see that it is the same.
  first_to_run_ = is_resumed && options_.overlays.empty() ? earlier_.videos.at(video.identity).next_frame : 0;
  if (is_stream(video) && first_to_run_ > 0) first_to_run_ -= options_.every;
  reader_.emplace(video, options_, is_stream(video) ? 0 : first_to_run_, threads_);
}

std::optional<Frame> Tasks::next_frame(const Photo& video, const std::stop_token& stop) {
  while (given_up_ != &video) {
    std::optional<Frame> frame = reader_->next(stop);
    if (frame && frame->number == 0 && is_stream(video)) {
      const std::vector<uint8_t>& pixels = frame->image.pixels;
      source_.digest = digest_of_text({reinterpret_cast<const char*>(pixels.data()), pixels.size()});
    }
    if (!frame || frame->number >= first_to_run_) return frame;
  }
  return std::nullopt;
}

}  // namespace run
