#include "video/recording.h"

#include "photos/overlay_marks.h"

namespace run {

VideoRecording::VideoRecording(const Photo& video, const Options& options, const Earlier& earlier,
                               Destinations destinations, int threads)
    : video_(video), options_(options), to_(destinations), threads_(threads), is_stream_(is_stream(video)) {
  if (!earlier.videos.contains(video.identity)) return;
  recorded_ = earlier.videos.at(video.identity);
  earlier_digest_ = earlier.done.at(video.identity);
}

void VideoRecording::add(const Task& frame) {
  if (!failure_) failure_ = frame.failure;
  if (failure_) return;
  if (is_stream_) check_that_stream_is_the_same(frame);
  try {
    if (to_.overlays) draw(frame);
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    writer_.reset();
    return;
  }
  if (frame.frame.number < recorded_.next_frame) return;
  // One line in the journal stands for all the frames that follow it.
  if (to_.journal && !std::exchange(is_in_journal_, true)) {
    to_.journal->add(digest_of_record(frame.record, Format::json_lines), frame.source);
  }
  to_.output.add(frame.record);
  last_record_ = frame.record;
}

void VideoRecording::finish(const Task& end) {
  if (!failure_) failure_ = end.failure;
  try {
    if (writer_) writer_->finish();
    if (writer_ && !failure_) to_.overlays->publish(*overlay_);
  } catch (const std::exception&) {
    if (!failure_) failure_ = std::current_exception();
  }
  if (failure_) return;
  if (end.source.frames + options_.every <= recorded_.next_frame) {
    failure_ = std::make_exception_ptr(std::runtime_error("it has fewer frames than the results have records of"));
  } else if (to_.journal && !is_stream_) {
    to_.journal->add(last_record_.empty() ? recorded_.last_record : digest_of_record(last_record_, Format::json_lines),
                     end.source);
  }
}

void VideoRecording::check_that_stream_is_the_same(const Task& frame) const {
  const bool begins_alike = earlier_digest_.empty() || earlier_digest_ == frame.source.digest;
  const bool is_last_recorded = frame.frame.number + options_.every == recorded_.next_frame;
  if (begins_alike &&
      (!is_last_recorded || digest_of_record(frame.record, Format::json_lines) == recorded_.last_record)) {
    return;
  }
  throw std::runtime_error("cannot resume " + options_.output.native() + ": its records of " + video_.path.native() +
                           " are from another stream; give the same one from its start");
}

void VideoRecording::draw(const Task& frame) {
  if (!writer_) {
    // Streams can begin alike, so the overlay of one never replaces another's.
    const std::string digest = is_stream_ ? "" : frame.source.digest;
    overlay_ = to_.overlays->begin_video(video_.short_name, digest);
    writer_.emplace(overlay_->file.get(), frame.frame.image, overlay_comment(digest), threads_);
  }
  writer_->add(frame.frame);
}

}  // namespace run
