#include "images/files.h"

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "images/formats.h"
#include "images/orientation.h"

namespace run {
namespace {

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Closer>;

[[noreturn]] void throw_errno() { throw std::system_error(errno, std::generic_category()); }

std::string take_bytes(std::FILE* file, size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(std::fread(bytes.data(), 1, count, file));
  return bytes;
}

}  // namespace

void check_pixel_count(int64_t height, int64_t width, int64_t most_pixels) {
  if (height * width <= most_pixels) return;
  throw std::runtime_error("the image is " + std::to_string(width) + "x" + std::to_string(height) +
                           ", which is over the limit of " + std::to_string(most_pixels) +
                           " pixels; --max-pixels raises it");
}

std::string start_of_file(const std::filesystem::path& path, size_t count) {
  const File file(std::fopen(path.c_str(), "rbe"));
  return file ? take_bytes(file.get(), count) : "";
}

Image read_image(const std::filesystem::path& path, int64_t most_pixels) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw_errno();
  // One byte can be put back, even into a pipe. The codec checks the rest of its signature.
  const int first = std::ungetc(std::fgetc(file.get()), file.get());
  if (std::ferror(file.get())) throw_errno();
  if (first == EOF) throw std::runtime_error("the file is empty");
  if (first == 0xff) return upright(read_jpeg(file.get(), most_pixels));
  if (first == 0x89) return upright(read_png(file.get(), most_pixels));
  const ImageFormat* format = format_by_contents(take_bytes(file.get(), kSignatureLength));
  throw std::runtime_error("the file is neither a JPEG nor a PNG" +
                           (format ? ", but " + std::string(format->name) + "; convert it to one of those" : ""));
}

}  // namespace run
