#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace boxwright::format {

/// An open regular file. What the system refuses is a std::system_error.
class File {
 public:
  enum class Access { read, write };

  File(const std::string& path, Access access);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int64_t size() const { return size_; }

  /// Fills `into`, or throws.
  void read(int64_t offset, std::span<char> into) const;
  void write(int64_t offset, std::string_view bytes) const;
  /// Returns once what was written would survive a loss of power.
  void sync() const;

 private:
  [[noreturn]] void refuse(int code) const;

  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

}  // namespace boxwright::format
