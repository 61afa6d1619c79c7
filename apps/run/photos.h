#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace run {

struct Photo {
  std::filesystem::path path;
  std::filesystem::path short_name;  // Within the folder that it was found in. No two photos share one.
};

struct Listing {
  std::vector<Photo> photos;
  std::vector<std::string> unreadable_folders;  // Each with the reason.
  size_t other_files = 0;
};

/// Each file once, in the order of `paths`, and within a folder by name. A file in a folder counts if its contents or
/// its extension are an image's. Links to folders are not followed, and the folder `left_out` is not searched.
Listing list_photos(const std::vector<std::filesystem::path>& paths, const std::filesystem::path& left_out);

/// The same text for `a.jpg`, `./a.jpg` and its absolute path.
std::string identity_of(const std::filesystem::path& path);

}  // namespace run
