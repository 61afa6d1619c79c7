#include "format/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "ir/error.h"

namespace boxwright::format {

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
File::File(const std::string& path, Access access)
    : path_(path),
      descriptor_(open(path.c_str(),
                       O_CLOEXEC | O_NONBLOCK | (access == Access::read ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC),
                       0666)) {
  if (descriptor_ < 0) refuse(errno);
  struct stat status {};
  const int code = fstat(descriptor_, &status) != 0 ? errno
                   : S_ISREG(status.st_mode)        ? 0
                   : S_ISDIR(status.st_mode)        ? EISDIR
                                                    : ESPIPE;
  if (code != 0) {
    close(descriptor_);
    refuse(code);
  }
  size_ = status.st_size;
}

File::~File() { close(descriptor_); }

void File::refuse(int code) const { throw std::system_error(code, std::generic_category(), path_); }

void File::read(int64_t offset, std::span<char> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(descriptor_, into.data(), into.size(), offset);
    if (count == 0) fail(ErrorKind::model_file, "the file is truncated: it shrank while it was being read");
    if (count < 0 && errno != EINTR) refuse(errno);
    if (count < 0) continue;
    into = into.subspan(count);
    offset += count;
  }
}

void File::write(int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno != EINTR) refuse(errno);
    if (count < 0) continue;
    bytes.remove_prefix(count);
    offset += count;
  }
}

void File::sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) refuse(errno);  // Some file systems have no such promise.
}

}  // namespace boxwright::format
