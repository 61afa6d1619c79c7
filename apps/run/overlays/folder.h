#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "libraries.h"
#include "photos/listing.h"
#include "video/child.h"

namespace run {

/// Where overlays go. Each carries the digest of its photo, and only that photo's next overlay replaces it.
class OverlayFolder {
 public:
  /// Makes the folder, and throws if it cannot be written.
  explicit OverlayFolder(std::filesystem::path folder);
  OverlayFolder(const OverlayFolder&) = delete;
  OverlayFolder& operator=(const OverlayFolder&) = delete;
  ~OverlayFolder();

  /// Whether the photo has an overlay already. Without a digest, any of its name counts.
  bool has(const Photo& photo, const std::string& digest);

  /// As NAME.overlay.png or, if that is another photo's, as NAME-2.overlay.png and so on.
  void add(const std::filesystem::path& name, const std::string& digest, std::string_view png);

  /// A video's overlay while it is being written, and if its video turns out to be broken: NAME.partial.overlay.mp4.
  struct Unfinished {
    std::filesystem::path name;
    std::string digest;
    std::filesystem::path path;
    Descriptor file;
  };

  Unfinished begin_video(const std::filesystem::path& name, const std::string& digest);

  /// As NAME.overlay.mp4, with a number if need be.
  void publish(const Unfinished& overlay);

 private:
  /// The first that is free or is this photo's.
  std::filesystem::path place_for(const std::filesystem::path& name, std::string_view ending,
                                  const std::string& digest) const;

  std::filesystem::path folder_;
  int descriptor_ = -1;
  std::set<std::filesystem::path> used_;  // By this run, in which even copies of one photo get an overlay each.
};

}  // namespace run
