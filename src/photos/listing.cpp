#include "photos/listing.h"

#include <algorithm>
#include <array>
#include <set>

#include "photos/files.h"
#include "photos/formats.h"
#include "photos/names.h"
#include "photos/overlay_marks.h"

namespace boxwright::photos {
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

/// Hidden files have none: macOS leaves a "._photo.jpg" of attributes beside each photo.
std::string telling_extension(const fs::path& path) {
  return path.filename().native().starts_with('.') ? "" : lower_case(path.extension().native());
}

std::string real_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

class Lister {
 public:
  explicit Lister(Search search)
      : leaves_out_(search != Search::also_hidden_folders_and_overlays), takes_videos_(search == Search::also_videos) {}

  void add_named_file(const fs::path& path) {
    if (path.native() == kStandardInput) return add_file({.path = path, .short_name = "stdin", .is_video = true});
    // A pipe can be read only once.
    std::error_code ignored;
    const std::string start = fs::is_regular_file(path, ignored) ? start_of_file(path, kSignatureLength) : "";
    add_file({.path = path,
              .short_name = path.filename(),
              .is_video = is_video(start, lower_case(path.extension().native()))});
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
    const auto is_listed = [&](const fs::path& file) { return files_.contains(identity_of(file)); };
    std::erase_if(overlays_, is_listed);
    std::erase_if(videos_, is_listed);

    if (other_files_ > 0) {
      listing_.left_out.push_back("files that are not photos left out: " + std::to_string(other_files_));
    }
    report("hidden and thumbnail folders", hidden_folders_);
    report("links to folders", links_);
    report("overlays of an earlier run", overlays_);
    report("videos", videos_, "boxwright-run takes them with --videos");
    return std::move(listing_);
  }

 private:
  void add_file(Photo photo) {
    photo.identity = identity_of(photo.path);
    if (files_.insert(photo.identity).second) listing_.photos.push_back(std::move(photo));
  }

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
    const std::string extension = is_file || !entry.exists(ignored) ? telling_extension(path) : "";
    const ImageFormat* format = format_by_extension(extension);
    bool is_a_video = false;
    if (!(format && format->read)) {
      const std::string start = is_file ? start_of_file(path, kSignatureLength) : "";
      is_a_video = is_video(start, extension);
      // Most cameras' raw files begin as a TIFF does.
      const ImageFormat* found = format_by_contents(start);
      if (found && !(format && found->name == "TIFF")) format = found;
    }
    if (!format && !is_a_video) {
      ++other_files_;
    } else if (leaves_out_ && (is_a_video || format->name == "PNG") && is_overlay(path)) {
      overlays_.push_back(path);
    } else if (is_a_video && !takes_videos_) {
      videos_.push_back(path);
    } else {
      add_file({.path = path,
                .short_name = name,
                .is_of_unread_format = !is_a_video && !format->read,
                .is_video = is_a_video});
    }
  }

  void report(const std::string& kind, const std::vector<fs::path>& paths,
              const std::string& advice = "name one to run it") {
    if (paths.empty()) return;
    listing_.left_out.push_back(kind + " left out: " + std::to_string(paths.size()) + " (" + paths[0].native() +
                                (paths.size() > 1 ? " and others" : "") + "); " + advice);
  }

  bool leaves_out_;
  bool takes_videos_;
  Listing listing_;
  std::set<std::string> files_;  // By identity.
  std::set<std::string> folders_;
  std::vector<fs::path> hidden_folders_;
  std::vector<fs::path> links_;
  std::vector<fs::path> overlays_;
  std::vector<fs::path> videos_;
  size_t other_files_ = 0;
};

}  // namespace

Listing list_photos(const std::vector<fs::path>& paths, Search search) {
  Lister lister(search);
  for (const fs::path& path : paths) {
    if (std::error_code ignored; path.native() != kStandardInput && fs::is_directory(path, ignored)) {
      lister.add_folder(path, {});
    } else {
      lister.add_named_file(path);
    }
  }
  return lister.finish();
}

}  // namespace boxwright::photos
