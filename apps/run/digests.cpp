#include "digests.h"

#include <sys/stat.h>
#include <zlib.h>

#include <array>
#include <fstream>
#include <stdexcept>

namespace run {
namespace {

class Digest {
 public:
  void add(std::string_view bytes) {
    sum_ = crc32_z(sum_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    size_ += bytes.size();
  }

  std::string text() const { return std::to_string(size_) + ":" + std::to_string(sum_); }

 private:
  uLong sum_ = 0;
  size_t size_ = 0;
};

}  // namespace

std::string digest_of_text(std::string_view text) {
  Digest digest;
  digest.add(text);
  return digest.text();
}

std::string digest_of_file(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return "";
  std::ifstream file(path, std::ios::binary);
  std::array<char, 1 << 16> buffer{};
  Digest digest;
  while (file.read(buffer.data(), buffer.size()).gcount() > 0) {
    digest.add({buffer.data(), static_cast<size_t>(file.gcount())});
  }
  return file.eof() ? digest.text() : "";
}

std::string stamp_of_file(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return "";
  // Copying can keep the time of the last write, but not that of the last change.
  return std::to_string(status.st_ino) + ":" + std::to_string(status.st_size) + ":" +
         std::to_string(status.st_ctim.tv_sec) + ":" + std::to_string(status.st_ctim.tv_nsec);
}

std::string checksum_of_model(const std::filesystem::path& path) {
  constexpr std::string_view kHeaderOpening = R"({"__metadata__":{"checksum":")";  // See docs/reference/format.md.
  std::string digits(8, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(sizeof(uint64_t) + kHeaderOpening.size()).read(digits.data(), std::ssize(digits))) {
    throw std::runtime_error("cannot read " + path.native());
  }
  return digits;
}

}  // namespace run
