#include "overlays/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "draft.h"
#include "photos/overlay_marks.h"

namespace run {
namespace {

namespace fs = std::filesystem;

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// Keeps two runs from choosing one name at once.
class FolderLock {
 public:
  explicit FolderLock(int descriptor) : descriptor_(descriptor) { flock(descriptor_, LOCK_EX); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { flock(descriptor_, LOCK_UN); }

 private:
  int descriptor_;
};

fs::path numbered(fs::path name, int copy, std::string_view ending) {
  return name += (copy > 1 ? "-" + std::to_string(copy) : "").append(ending);
}

void make_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) cannot_write(folder, failure.value());
}

}  // namespace

OverlayFolder::OverlayFolder(fs::path folder) : folder_(std::move(folder)) {
  make_folder(folder_);
  if (access(folder_.c_str(), W_OK) == 0) descriptor_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor_ < 0) cannot_write(folder_, errno);
}

OverlayFolder::~OverlayFolder() { close(descriptor_); }

fs::path OverlayFolder::place_for(const fs::path& name, std::string_view ending, const std::string& digest) const {
  for (int copy = 1;; ++copy) {
    fs::path place = numbered(folder_ / name, copy, ending);
    if (used_.contains(place)) continue;
    if (!is_taken(place) || (!digest.empty() && overlay_comment_in(place) == overlay_comment(digest))) return place;
  }
}

bool OverlayFolder::has(const Photo& photo, const std::string& digest) {
  const std::string_view ending = photo.is_video ? kVideoOverlayEnding : kOverlayEnding;
  const fs::path place =
      digest.empty() ? numbered(folder_ / photo.short_name, 1, ending) : place_for(photo.short_name, ending, digest);
  if (!is_taken(place)) return false;
  used_.insert(place);
  return true;
}

void OverlayFolder::add(const fs::path& name, const std::string& digest, std::string_view png) {
  make_folder((folder_ / name).parent_path());
  const FolderLock lock(descriptor_);
  const fs::path place = place_for(name, kOverlayEnding, digest);
  Draft draft(place);
  draft.write(png);
  draft.publish();
  used_.insert(place);
}

OverlayFolder::Unfinished OverlayFolder::begin_video(const fs::path& name, const std::string& digest) {
  make_folder((folder_ / name).parent_path());
  const FolderLock lock(descriptor_);
  for (int copy = 1;; ++copy) {
    const fs::path path = numbered(folder_ / name, copy, std::string(".partial").append(kVideoOverlayEnding));
    // A killed run leaves one that is empty, or has the video's digest. A run that is still writing has it locked.
    std::error_code ignored;
    const bool is_left_over =
        fs::is_regular_file(fs::symlink_status(path, ignored)) &&
        (fs::is_empty(path, ignored) || (!digest.empty() && overlay_comment_in(path) == overlay_comment(digest)));
    if (is_taken(path) && !is_left_over) continue;
    const int number = open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (number < 0) cannot_write(path, errno);
    Descriptor file(number);
    if (flock(number, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    if (ftruncate(number, 0) != 0) cannot_write(path, errno);
    return {name, digest, path, std::move(file)};
  }
}

void OverlayFolder::publish(const Unfinished& overlay) {
  const bool is_stored = fsync(overlay.file.get()) == 0 || errno == EINVAL;
  if (!is_stored) cannot_write(overlay.path, errno);
  const FolderLock lock(descriptor_);
  const fs::path place = place_for(overlay.name, kVideoOverlayEnding, overlay.digest);
  if (std::rename(overlay.path.c_str(), place.c_str()) != 0) cannot_write(place, errno);
  used_.insert(place);
}

}  // namespace run
