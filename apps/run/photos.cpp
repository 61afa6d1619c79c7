#include "photos.h"

#include <algorithm>
#include <array>
#include <set>

#include "images/files.h"
#include "images/formats.h"
#include "names.h"
#include "overlays/folder.h"

namespace run {
namespace {

namespace fs = std::filesystem;

/// Where systems keep thumbnails, deleted files and snapshots. examples/ray has the same list.
bool is_hidden_folder(const fs::path& path) {
  constexpr std::array<std::string_view, 10> kNames{
      "@eadir",   "@recycle", "@recently-snapshot", "#recycle",   "#snapshot",
      "__macosx", "recycler", "$recycle.bin",       "lost+found", "system volume information"};
  const std::string name = lower_case(path.filename().native());
  return name.starts_with('.') || std::ranges::find(kNames, name) != kNames.end();
}

/// Hidden files do not count: macOS leaves a "._photo.jpg" of attributes beside each photo.
const ImageFormat* format_by_name(const fs::path& path) {
  return path.filename().native().starts_with('.') ? nullptr
                                                   : format_by_extension(lower_case(path.extension().native()));
}

std::string real_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

class Lister {
 public:
  explicit Lister(Search search) : leaves_out_(search == Search::photos_only) {}

  void add_file(const fs::path& path, const fs::path& name, bool is_of_unread_format = false) {
    std::string identity = identity_of(path);
    if (files_.insert(identity).second)
      listing_.photos.push_back({path, name, std::move(identity), is_of_unread_format});
  }

  void add_folder(const fs::path& folder, const fs::path& name) {
    if (const std::string real = real_folder(folder); !real.empty() && !folders_.insert(real).second) return;
    std::error_code failure;
    std::vector<fs::directory_entry> entries;
    for (fs::directory_iterator at(folder, failure), end; !failure && at != end; at.increment(failure)) {
      entries.push_back(*at);
    }
    if (failure) listing_.unreadable_folders.push_back(folder.native() + ": " + failure.message());
    std::ranges::sort(entries);
    for (const fs::directory_entry& entry : entries) add_entry(entry, name / entry.path().filename());
  }

  Listing finish() {
    // What was passed over in one place may have been reached in another.
    const auto was_searched = [&](const fs::path& folder) { return folders_.contains(real_folder(folder)); };
    std::erase_if(hidden_folders_, was_searched);
    other_files_ += std::erase_if(links_, was_searched);
    std::erase_if(overlays_, [&](const fs::path& file) { return files_.contains(identity_of(file)); });

    if (other_files_ > 0) {
      listing_.left_out.push_back("files left out as neither JPEG nor PNG: " + std::to_string(other_files_));
    }
    report("hidden and thumbnail folders", hidden_folders_);
    report("links to folders", links_);
    report("overlays of an earlier run", overlays_);
    return std::move(listing_);
  }

 private:
  void add_entry(const fs::directory_entry& entry, const fs::path& name) {
    std::error_code ignored;
    const fs::path& path = entry.path();
    if (!entry.is_directory(ignored)) {
      add_if_photo(entry, name);
    } else if (entry.is_symlink(ignored)) {
      links_.push_back(path);
    } else if (leaves_out_ && is_hidden_folder(path)) {
      hidden_folders_.push_back(path);
    } else {
      add_folder(path, name);
    }
  }

  void add_if_photo(const fs::directory_entry& entry, const fs::path& name) {
    std::error_code ignored;
    const fs::path& path = entry.path();
    const bool is_file = entry.is_regular_file(ignored);
    // A broken link with an image's name is listed, so that it is reported.
    const ImageFormat* format = is_file || !entry.exists(ignored) ? format_by_name(path) : nullptr;
    if (is_file && !(format && format->is_read)) {
      if (const ImageFormat* found = format_by_contents(start_of_file(path, kSignatureLength))) format = found;
    }
    if (!format) {
      ++other_files_;
    } else if (leaves_out_ && format->name == "PNG" && is_overlay(path)) {
      overlays_.push_back(path);
    } else {
      add_file(path, name, !format->is_read);
    }
  }

  void report(const std::string& kind, const std::vector<fs::path>& paths) {
    if (paths.empty()) return;
    listing_.left_out.push_back(kind + " left out: " + std::to_string(paths.size()) + " (" + paths[0].native() +
                                (paths.size() > 1 ? " and others" : "") + "); name one to run it");
  }

  bool leaves_out_;
  Listing listing_;
  std::set<std::string> files_;  // By identity.
  std::set<std::string> folders_;
  std::vector<fs::path> hidden_folders_;
  std::vector<fs::path> links_;
  std::vector<fs::path> overlays_;
  size_t other_files_ = 0;
};

}  // namespace

Listing list_photos(const std::vector<fs::path>& paths, Search search) {
  Lister lister(search);
  for (const fs::path& path : paths) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      lister.add_folder(path, {});
    } else {
      lister.add_file(path, path.filename());
    }
  }
  return lister.finish();
}

}  // namespace run
