#include "photos/files.h"

#include <algorithm>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "photos/formats.h"
#include "photos/orientation.h"

namespace boxwright::photos {
namespace {

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Closer>;

[[noreturn]] void throw_errno() { throw std::system_error(errno, std::generic_category()); }

Image read_open_file(std::FILE* file, const PixelLimit& limit) {
  // One byte can be put back, even into a pipe. The codec checks the rest of its signature.
  const int first = std::ungetc(std::fgetc(file), file);
  if (std::ferror(file)) throw_errno();
  if (first == EOF) throw std::runtime_error("the file is empty");
  if (first == 0xff) return upright(read_jpeg(file, limit));
  if (first == 0x89) return upright(read_png(file, limit));

  const bool can_seek = std::ftell(file) >= 0;
  const std::string start = take_bytes(file, kSignatureLength);
  const ImageFormat* format = format_by_contents(start);
  if (!format || !format->read) {
    std::string fault = "the file is not " + std::string(kFormatsThatAreRead);
    if (format) fault += ", but " + std::string(format->name) + "; convert it to one of those";
    if (is_video(start, "")) fault += can_seek ? ", but a video" : ", but a video; boxwright-run takes a stream as -";
    throw std::runtime_error(fault);
  }
  if (!can_seek) return decode_image(start + rest_of_file(file, limit), limit);
  std::rewind(file);
  return upright(format->read(file, limit));
}

}  // namespace

std::string take_bytes(std::FILE* file, size_t count) {
  constexpr size_t kPiece = 1 << 20;
  std::string bytes;
  while (bytes.size() < count && !std::feof(file) && !std::ferror(file)) {
    const size_t had = bytes.size();
    bytes.resize(had + std::min(count - had, kPiece));
    bytes.resize(had + std::fread(bytes.data() + had, 1, bytes.size() - had, file));
  }
  return bytes;
}

std::string rest_of_file(std::FILE* file, const PixelLimit& limit) {
  std::string bytes = take_bytes(file, limit.most_bytes());
  if (std::fgetc(file) != EOF) {
    throw TooLarge("the file is longer than an image within the limit of " + std::to_string(limit.most) + " pixels");
  }
  if (std::ferror(file)) throw_errno();
  return bytes;
}

std::string start_of_file(const std::filesystem::path& path, size_t count) {
  const File file(std::fopen(path.c_str(), "rbe"));
  return file ? take_bytes(file.get(), count) : "";
}

Image read_image(const std::filesystem::path& path, const PixelLimit& limit) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw_errno();
  return read_open_file(file.get(), limit);
}

Image decode_image(std::string_view contents, const PixelLimit& limit) {
  if (contents.empty()) throw std::runtime_error("the file is empty");
  const File file(fmemopen(const_cast<char*>(contents.data()), contents.size(), "rb"));
  if (!file) throw_errno();
  return read_open_file(file.get(), limit);
}

}  // namespace boxwright::photos
