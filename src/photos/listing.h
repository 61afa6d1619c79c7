#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace boxwright::photos {

/// As a path, it stands for a video on standard input.
constexpr std::string_view kStandardInput = "-";

/// A file to run, which may be a video.
struct Photo {
  bool is_standard_input() const { return path.native() == kStandardInput; }

  std::filesystem::path path;
  std::filesystem::path short_name;  // Within the folder that it was found in.
  std::string identity;
  bool is_of_unread_format = false;  // It is listed only to fail, and takes no image_id.
  bool is_video = false;
};

struct Listing {
  std::vector<Photo> photos;
  std::vector<std::string> unreadable_folders;  // Each with the reason.
  std::vector<std::string> left_out;            // A message for each kind of thing, with a count.
};

enum class Search { photos_only, also_videos, also_hidden_folders_and_overlays };

/// Each file once, in the order of `paths`, and within a folder by name. A file in a folder counts if its contents or
/// its extension are an image's. Whatever `paths` names itself is never left out.
Listing list_photos(const std::vector<std::filesystem::path>& paths, Search search = Search::photos_only);

}  // namespace boxwright::photos
