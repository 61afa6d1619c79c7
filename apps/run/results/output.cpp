#include "results/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

namespace run {
namespace {

[[noreturn]] void cannot_write(const std::string& name, int code) {
  throw std::system_error(code, std::generic_category(), "cannot write " + name);
}

/// Whether `line` can be what a kill, or a loss of power, left of a record.
bool is_torn(std::string_view line, Format format) {
  line = line.substr(0, line.find('\0'));
  return line.starts_with(record_opening(format)) || record_opening(format).starts_with(line);
}

}  // namespace

Output::Output(const Options& options) : format_(options.format), descriptor_(STDOUT_FILENO) {
  if (!options.output.empty()) open_file(options);
  append(format_ == Format::coco && end_ == 0 ? "[\n" : "");
}

Output::~Output() {
  if (descriptor_ != STDOUT_FILENO) close(descriptor_);
}

void Output::open_file(const Options& options) {
  name_ = options.output;
  descriptor_ = open(name_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  struct stat status {};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) cannot_write(name_, errno);
  is_file_ = S_ISREG(status.st_mode);
  if (!is_file_) return;
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error(name_ + " is being written by another run");
  }
  if (options.if_present == IfPresent::resume) read_earlier(options.output);
  if (options.if_present == IfPresent::refuse && status.st_size > 0) {
    throw std::runtime_error(name_ + " is not empty; --resume adds to it, and --overwrite replaces it");
  }
  if (ftruncate(descriptor_, end_) != 0) cannot_write(name_, errno);
}

void Output::read_earlier(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot read " + name_);
  const bool is_coco = format_ == Format::coco;
  std::string line;
  for (int64_t number = 1; std::getline(file, line); ++number) {
    const bool is_whole = !file.eof();
    std::string_view record = line;
    if (is_coco && record.starts_with(',')) record.remove_prefix(1);
    const bool is_start = is_coco && number == 1;
    const auto subject = is_whole && !is_start ? subject_of(record, format_) : std::nullopt;
    if (subject) earlier_.push_back(*subject);
    if (subject || (is_start && is_whole && line == "[")) {
      end_ += std::ssize(line) + 1;
      continue;
    }
    const bool is_ending = is_start ? line == "[" : is_torn(record, format_) || (is_coco && line == "]");
    if (!is_ending || file.peek() != EOF) {
      throw std::runtime_error("cannot resume " + name_ + ": line " + std::to_string(number) +
                               " is not what boxwright-run writes in this format");
    }
  }
  if (file.bad()) throw std::system_error(errno, std::generic_category(), "cannot read " + name_);
  has_records_ = !earlier_.empty();
}

bool Output::write_all(std::string_view text, int64_t offset) const {
  while (!text.empty()) {
    const ssize_t count =
        is_file_ ? pwrite(descriptor_, text.data(), text.size(), offset) : write(descriptor_, text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    text.remove_prefix(std::max<ssize_t>(count, 0));
    offset += std::max<ssize_t>(count, 0);
  }
  return true;
}

void Output::append(const std::string& text) {
  if (write_all(is_file_ ? text + closing() : text, end_)) {
    end_ += std::ssize(text);
    return;
  }
  const int code = errno;
  // A full disk must not spoil what is there.
  if (is_file_ && ftruncate(descriptor_, end_) == 0) write_all(closing(), end_);
  cannot_write(name_, code);
}

void Output::add(const std::string& record) {
  if (record.empty()) return;
  append((format_ == Format::coco && has_records_ ? "," : "") + record + "\n");
  has_records_ = true;
}

void Output::finish() {
  const bool done = is_file_ ? fsync(descriptor_) == 0 || errno == EINVAL : write_all(closing(), 0);
  if (!done) cannot_write(name_, errno);
}

}  // namespace run
