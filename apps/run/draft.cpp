#include "draft.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

namespace run {

// A process id would not make the name unique: containers that share a folder can have the same one.
Draft::Draft(std::filesystem::path target)
    : target_(std::move(target)),
      path_(target_.parent_path() / (".partial-" + std::to_string(std::random_device()()))),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) cannot_write(target_, errno);
}

Draft::~Draft() {
  close(descriptor_);
  if (!path_.empty()) unlink(path_.c_str());
}

void Draft::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) cannot_write(target_, errno);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void Draft::publish() {
  const bool is_stored = fsync(descriptor_) == 0 || errno == EINVAL;
  if (!is_stored || std::rename(path_.c_str(), target_.c_str()) != 0) cannot_write(target_, errno);
  path_.clear();
}

void cannot_write(const std::string& name, int code) {
  throw std::system_error(code, std::generic_category(), "cannot write " + name);
}

}  // namespace run
