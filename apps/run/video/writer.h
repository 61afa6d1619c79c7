#pragma once

#include <optional>
#include <string>

#include "video/ffmpeg.h"
#include "video/reader.h"

namespace run {

/// Encodes frames of one size as an MP4, each at its own time. The file can be played while it grows, or after a kill.
class VideoWriter {
 public:
  VideoWriter(int file, const Image& first, const std::string& comment, int threads);

  void add(const Frame& frame);
  void finish();

 private:
  void send(std::string_view bytes);

  Descriptor frames_;
  std::optional<Ffmpeg> ffmpeg_;
  int64_t last_tick_ = -1;
};

}  // namespace run
