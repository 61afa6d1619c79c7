#include "photos.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "images/files.h"

namespace run {
namespace {

namespace fs = std::filesystem;

/// Hidden files do not count: macOS leaves a "._photo.jpg" of attributes beside each photo.
bool is_named_as_image(const fs::path& path) {
  std::string extension = path.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return (extension == ".jpg" || extension == ".jpeg" || extension == ".png") && path.filename().native()[0] != '.';
}

class Lister {
 public:
  explicit Lister(fs::path left_out) : left_out_(std::move(left_out)) {}

  void add_file(const fs::path& path, const fs::path& name) {
    if (!identities_.insert(identity_of(path)).second) return;
    fs::path unique = name;
    for (int copy = 2; !names_.insert(unique).second; ++copy) unique = name.native() + "-" + std::to_string(copy);
    listing.photos.push_back({path, unique});
  }

  void add_folder(const fs::path& folder, const fs::path& name) {
    std::error_code failure;
    std::vector<fs::directory_entry> entries;
    for (fs::directory_iterator at(folder, failure), end; !failure && at != end; at.increment(failure)) {
      entries.push_back(*at);
    }
    if (failure) listing.unreadable_folders.push_back(folder.native() + ": " + failure.message());
    std::ranges::sort(entries);
    for (const fs::directory_entry& entry : entries) add_entry(entry, name / entry.path().filename());
  }

  Listing listing;

 private:
  void add_entry(const fs::directory_entry& entry, const fs::path& name) {
    std::error_code ignored;
    const fs::path& path = entry.path();
    if (entry.is_directory(ignored) && !entry.is_symlink(ignored)) {
      if (!fs::equivalent(path, left_out_, ignored)) add_folder(path, name);
      return;
    }
    // A broken link with an image's name is listed, so that it is reported.
    const bool is_file = entry.is_regular_file(ignored);
    if (is_named_as_image(path) ? is_file || !entry.exists(ignored) : is_file && looks_like_image(path)) {
      add_file(path, name);
    } else {
      ++listing.other_files;
    }
  }

  fs::path left_out_;
  std::set<std::string> identities_;
  std::set<fs::path> names_;
};

}  // namespace

std::string identity_of(const fs::path& path) { return (fs::current_path() / path).lexically_normal(); }

Listing list_photos(const std::vector<fs::path>& paths, const fs::path& left_out) {
  Lister lister(left_out);
  for (const fs::path& path : paths) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      lister.add_folder(path, {});
    } else {
      lister.add_file(path, path.filename());
    }
  }
  return std::move(lister.listing);
}

}  // namespace run
