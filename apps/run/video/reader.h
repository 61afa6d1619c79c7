#pragma once

#include <optional>
#include <stop_token>

#include "libraries.h"
#include "options.h"
#include "photos/image.h"
#include "photos/listing.h"
#include "video/ffmpeg.h"

namespace run {

struct Frame {
  /// `frame` and `time`, as they follow the name in a record.
  std::string fields() const;

  int64_t number = 0;
  std::optional<int64_t> microseconds;  // From the start of the video.
  Image image;
};

/// Whether it can be read only once.
bool is_stream(const Photo& video);

/// The upright frames of a video whose numbers are multiples of --every, from `first` on.
class VideoReader {
 public:
  /// FFmpeg gets a share of `threads`.
  VideoReader(const Photo& video, const Options& options, int64_t first, int threads);

  /// Nothing at the end. It throws there instead if the video is broken, or if `stop` has cut it short.
  std::optional<Frame> next(const std::stop_token& stop = {});

  /// All that have been decoded, also those that were passed over.
  int64_t frames_so_far() const { return count_; }
  std::optional<double> duration() const { return ffmpeg_->duration(); }

 private:
  void start(bool lets_ffmpeg_choose);
  std::optional<Frame> next_of_this_process();
  std::optional<std::string> next_time_line();
  bool read_picture(Image& image);
  bool read_exactly(void* into, size_t count);

  const Photo& video_;
  const Options& options_;
  int threads_;
  int64_t wanted_;  // The number of the next frame to give.
  int64_t count_ = 0;
  bool ffmpeg_chooses_ = false;
  bool ffmpeg_lost_count_ = false;
  Descriptor pictures_;
  Lines times_;
  std::optional<Ffmpeg> ffmpeg_;
};

}  // namespace run
