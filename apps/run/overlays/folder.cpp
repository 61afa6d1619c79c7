#include "overlays/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "draft.h"
#include "photos/codecs.h"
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

fs::path OverlayFolder::place_for(const fs::path& name, const std::string& digest) const {
  for (int copy = 1;; ++copy) {
    fs::path place = folder_ / name;
    place += (copy > 1 ? "-" + std::to_string(copy) : "").append(kOverlayEnding);
    if (used_.contains(place)) continue;
    if (!is_taken(place) || (!digest.empty() && overlay_comment_in(place) == overlay_comment(digest))) return place;
  }
}

bool OverlayFolder::has(const fs::path& name, const std::string& digest) {
  const fs::path place = digest.empty() ? (folder_ / name).concat(kOverlayEnding) : place_for(name, digest);
  if (!is_taken(place)) return false;
  used_.insert(place);
  return true;
}

void OverlayFolder::add(const fs::path& name, const std::string& digest, const Image& overlay) {
  const std::string bytes = encode_png(overlay, overlay_comment(digest));
  make_folder((folder_ / name).parent_path());
  const FolderLock lock(descriptor_);
  const fs::path place = place_for(name, digest);
  Draft draft(place);
  draft.write(bytes);
  draft.publish();
  used_.insert(place);
}

}  // namespace run
