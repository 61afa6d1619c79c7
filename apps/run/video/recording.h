#pragma once

#include <optional>

#include "overlays/folder.h"
#include "results/output.h"
#include "tasks.h"
#include "video/writer.h"

namespace run {

/// Writes one video's records and overlay, from its tasks in order. The records have no gap: they end at a failure.
class VideoRecording {
 public:
  struct Destinations {
    Output& output;
    const std::optional<Journal>& journal;
    std::optional<OverlayFolder>& overlays;
  };

  VideoRecording(const Photo& video, const Options& options, const Earlier& earlier, Destinations destinations,
                 int threads);

  /// Both throw only if the run cannot go on.
  void add(const Task& frame);
  void finish(const Task& end);

  const std::exception_ptr& failure() const { return failure_; }

 private:
  void check_that_stream_is_the_same(const Task& frame) const;
  void draw(const Task& frame);

  const Photo& video_;
  const Options& options_;
  Destinations to_;
  int threads_;
  bool is_stream_;
  std::string earlier_digest_;
  RecordedVideo recorded_;
  bool is_in_journal_ = false;
  std::exception_ptr failure_;
  std::optional<OverlayFolder::Unfinished> overlay_;
  std::optional<VideoWriter> writer_;
  std::string last_record_;
};

}  // namespace run
