#include "images/files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "images/codecs.h"
#include "images/orientation.h"

namespace run {
namespace {

constexpr std::string_view kJpegSignature = "\xff\xd8\xff";
constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Closer>;

[[noreturn]] void throw_errno() { throw std::system_error(errno, std::generic_category()); }

}  // namespace

void check_pixel_count(int64_t height, int64_t width, int64_t most_pixels) {
  if (height * width <= most_pixels) return;
  throw std::runtime_error("the image is " + std::to_string(width) + "x" + std::to_string(height) +
                           ", which is over the limit of " + std::to_string(most_pixels) +
                           " pixels; --max-pixels raises it");
}

bool looks_like_image(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  std::array<char, kPngSignature.size()> buffer{};
  const std::string_view start(buffer.data(), file ? std::fread(buffer.data(), 1, buffer.size(), file.get()) : 0);
  return start.starts_with(kJpegSignature) || start == kPngSignature;
}

Image read_image(const std::filesystem::path& path, int64_t most_pixels) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw_errno();
  // One byte can be put back, even into a pipe. The codec checks the rest of its signature.
  const int first = std::ungetc(std::fgetc(file.get()), file.get());
  if (std::ferror(file.get())) throw_errno();
  if (first == static_cast<uint8_t>(kJpegSignature[0])) return upright(read_jpeg(file.get(), most_pixels));
  if (first == static_cast<uint8_t>(kPngSignature[0])) return upright(read_png(file.get(), most_pixels));
  throw std::runtime_error(first == EOF ? "the file is empty" : "the file is neither a JPEG nor a PNG");
}

void write_image(const std::filesystem::path& path, const Image& image) {
  const std::filesystem::path partial = path.parent_path() / (".partial-" + std::to_string(getpid()));
  try {
    std::filesystem::create_directories(path.parent_path());
    File file(std::fopen(partial.c_str(), "wbe"));
    if (!file) throw_errno();
    write_png(file.get(), image);
    if (std::fclose(file.release()) != 0) throw_errno();
    std::filesystem::rename(partial, path);
  } catch (const std::exception& error) {
    unlink(partial.c_str());
    throw std::runtime_error("cannot write " + path.string() + ": " + error.what());
  }
}

}  // namespace run
