#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace run {

/// A new file that takes the place of `target` whole, or not at all. It stays open once it has.
class Draft {
 public:
  explicit Draft(std::filesystem::path target);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  int descriptor() const { return descriptor_; }
  void write(std::string_view bytes) const;
  void publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;  // Empty once it is published.
  int descriptor_;
};

/// Throws a system error with the code.
[[noreturn]] void cannot_write(const std::string& name, int code);

}  // namespace run
