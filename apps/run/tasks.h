#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "resume/resume.h"
#include "video/reader.h"

namespace run {

/// A photo, a frame of a video, or the end of a video; and what has become of it.
struct Task {
  enum class Kind { photo, frame, end_of_video };

  const Photo* file;
  Kind kind;
  Source source;
  Frame frame;                     // Its image is only kept for an overlay.
  std::optional<double> duration;  // Of the video.

  std::exception_ptr failure;
  std::string record;                    // In JSON Lines.
  std::optional<Detections> detections;  // For COCO results, which are made in order since they may give a message.
  std::string image_id;
  std::string overlay;  // A photo's, as a PNG.
};

/// The tasks of a run, in order. A photo is yet to be read, and a frame has been decoded.
class Tasks {
 public:
  /// `knows_sources` says whether a video's digest is needed.
  Tasks(const std::vector<Photo>& files, const Options& options, const Earlier& earlier, int threads,
        bool knows_sources)
      : files_(files), options_(options), earlier_(earlier), threads_(threads), knows_sources_(knows_sources) {}

  std::optional<Task> next(const std::stop_token& stop);

  /// The video's end comes next, if it has not come yet. Any thread may call this.
  void give_up(const Photo& video) { given_up_ = &video; }

 private:
  void open(const Photo& video);
  std::optional<Frame> next_frame(const Photo& video, const std::stop_token& stop);

  const std::vector<Photo>& files_;
  const Options& options_;
  const Earlier& earlier_;
  int threads_;
  bool knows_sources_;
  std::atomic<const Photo*> given_up_ = nullptr;

  size_t index_ = 0;
  std::optional<VideoReader> reader_;
  Source source_;
  int64_t first_to_run_ = 0;
};

}  // namespace run
