#include "results/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "results/record_reader.h"

namespace run {
namespace {

constexpr std::string_view kListOpening = "[\n";

}  // namespace

Output::Output(const Options& options) : format_(options.format), descriptor_(STDOUT_FILENO) {
  if (!options.output.empty()) open_file(options);
}

Output::~Output() {
  if (opened_ >= 0) close(opened_);
}

void Output::open_file(const Options& options) {
  name_ = options.output;
  descriptor_ = opened_ = open(name_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  struct stat status {};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) cannot_write(name_, errno);
  if (!S_ISREG(status.st_mode)) return;
  std::error_code failure;
  file_ = std::filesystem::canonical(options.output, failure);
  is_nameless_ = static_cast<bool>(failure);
  if (is_nameless_) file_ = options.output;
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error(name_ + " is being written by another run");
  }
  if (options.if_present == IfPresent::refuse && status.st_size > 0) {
    throw std::runtime_error(name_ + " is not empty; --resume adds to it, and --overwrite replaces it");
  }
}

void Output::start(std::optional<int64_t> end_of_records) {
  if (!end_of_records) return rewrite();
  end_ = *end_of_records;
  if (is_file() && ftruncate(descriptor_, end_) != 0) cannot_write(name_, errno);
  append(std::string(is_coco(format_) && end_ == 0 ? kListOpening : ""));
}

/// New records must not go after a byte order mark, or among lines of another kind.
void Output::rewrite() {
  if (is_nameless_) cannot_write(name_, ENOENT);
  descriptor_ = rewritten_.emplace(file_).descriptor();
  flock(descriptor_, LOCK_EX);
  fchmod(descriptor_, static_cast<mode_t>(std::filesystem::status(file_).permissions()));
  start(0);
  read_records(file_, format_, [&](const Record& record) { add(std::string(record.text)); });
  rewritten_->publish();
}

bool Output::write_all(std::string_view text, int64_t offset) const {
  while (!text.empty()) {
    const ssize_t count = is_file() ? pwrite(descriptor_, text.data(), text.size(), offset)
                                    : write(descriptor_, text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    text.remove_prefix(std::max<ssize_t>(count, 0));
    offset += std::max<ssize_t>(count, 0);
  }
  return true;
}

void Output::append(const std::string& text) {
  if (write_all(is_file() ? text + closing() : text, end_)) {
    end_ += std::ssize(text);
    return;
  }
  const int code = errno;
  // A full disk must not spoil what is there.
  if (is_file() && ftruncate(descriptor_, end_) == 0) write_all(closing(), end_);
  cannot_write(name_, code);
}

void Output::add(const std::string& record) {
  if (record.empty()) return;
  append((is_coco(format_) && end_ > std::ssize(kListOpening) ? "," : "") + record + "\n");
}

void Output::finish() {
  const bool done = is_file() ? fsync(descriptor_) == 0 || errno == EINVAL : write_all(closing(), 0);
  if (!done) cannot_write(name_, errno);
}

}  // namespace run
