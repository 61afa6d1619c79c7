#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace run {

struct Photo {
  std::filesystem::path path;
  std::filesystem::path short_name;  // Within the folder that it was found in.
  std::string identity;
  bool is_of_unread_format = false;  // It is listed only to fail, and takes no image_id.
};

struct Listing {
  std::vector<Photo> photos;
  std::vector<std::string> unreadable_folders;  // Each with the reason.
  std::vector<std::string> left_out;            // A message for each kind of thing, with a count.
};

enum class Search { photos_only, also_hidden_folders_and_overlays };

/// Each file once, in the order of `paths`, and within a folder by name. A file in a folder counts if its contents or
/// its extension are an image's. Whatever `paths` names itself is never left out.
Listing list_photos(const std::vector<std::filesystem::path>& paths, Search search = Search::photos_only);

}  // namespace run
