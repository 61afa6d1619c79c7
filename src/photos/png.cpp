#include <png.h>
#include <zlib.h>

#include <charconv>
#include <span>
#include <stdexcept>
#include <string_view>

#include "photos/codecs.h"

namespace boxwright::photos {
namespace {

constexpr size_t kAfterHeader = 33;  // The signature and the IHDR chunk.
constexpr std::string_view kCommentOpening{"tEXtComment\0", 12};

std::string big_endian(uint32_t number) {
  std::string bytes(4, '\0');
  png_save_uint_32(reinterpret_cast<png_bytep>(bytes.data()), number);
  return bytes;
}

/// Owns libpng's state for reading.
class Reader {
 public:
  explicit Reader(std::FILE* file) {
    if (!info) throw std::bad_alloc();
    png_set_read_fn(codec, file, [](png_structp reading, png_bytep into, size_t count) {
      if (std::fread(into, 1, count, static_cast<std::FILE*>(png_get_io_ptr(reading))) != count) {
        throw std::runtime_error("the PNG is truncated");
      }
    });
    png_set_user_limits(codec, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&codec, &info, nullptr); }

  png_structp codec = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* message) {
        throw std::runtime_error(std::string("the PNG cannot be decoded: ") + message);
      },
      [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(codec);
};

/// ImageMagick's form: an empty line, a name, a length, and then lines of hexadecimal digits.
std::string from_raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  std::string bytes;
  while (text.size() >= 2) {
    uint8_t byte = 0;
    const bool is_pair = std::from_chars(text.data(), text.data() + 2, byte, 16).ptr == text.data() + 2;
    if (is_pair) bytes += static_cast<char>(byte);
    text.remove_prefix(is_pair ? 2 : 1);
  }
  return bytes;
}

void read_metadata(const Reader& reader, StoredImage& stored) {
  png_textp texts = nullptr;
  const int count = png_get_text(reader.codec, reader.info, &texts, nullptr);
  for (const png_text& text : std::span(texts, count)) {
    if (!text.text || !*text.text) continue;
    if (text.key == std::string_view("XML:com.adobe.xmp")) stored.xmp = text.text;
    if (text.key == std::string_view("Raw profile type exif")) stored.exif = from_raw_profile(text.text);
  }
  png_uint_32 length = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(reader.codec, reader.info, &length, &exif)) stored.exif.assign(exif, exif + length);
}

}  // namespace

StoredImage read_png(std::FILE* file, const PixelLimit& limit) {
  const Reader reader(file);
  png_structp codec = reader.codec;
  png_read_info(codec, reader.info);
  const int64_t height = png_get_image_height(codec, reader.info);
  const int64_t width = png_get_image_width(codec, reader.info);
  limit.admit(height, width);

  // As Pillow's convert("RGB"): no gamma, alpha is dropped, and a 16-bit sample gives its high byte.
  png_set_expand(codec);
  png_set_strip_16(codec);
  png_set_strip_alpha(codec);
  png_set_gray_to_rgb(codec);
  const int passes = png_set_interlace_handling(codec);
  png_read_update_info(codec, reader.info);
  if (png_get_rowbytes(codec, reader.info) != 3 * width)
    throw std::runtime_error("the PNG has an unknown pixel format");

  StoredImage stored{Image(height, width)};
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < height; ++y) png_read_row(codec, stored.image.at(y, 0), nullptr);
  }
  try {
    png_read_end(codec, reader.info);
  } catch (const std::runtime_error&) {
    // The pixels are whole, and only metadata can follow them.
  }
  read_metadata(reader, stored);
  return stored;
}

std::string encode_png(const Image& image, std::string_view comment) {
  png_image description{.version = PNG_IMAGE_VERSION,
                        .width = static_cast<png_uint_32>(image.width),
                        .height = static_cast<png_uint_32>(image.height),
                        .format = PNG_FORMAT_RGB,
                        .flags = PNG_IMAGE_FLAG_FAST};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(description);
  std::string bytes(size, '\0');
  if (!png_image_write_to_memory(&description, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr)) {
    throw std::runtime_error(description.message);
  }
  bytes.resize(size);
  const std::string chunk = std::string(kCommentOpening).append(comment);
  const uLong sum = crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
  bytes.insert(kAfterHeader, big_endian(chunk.size() - 4) + chunk + big_endian(sum));
  return bytes;
}

std::string_view png_comment(std::string_view start) {
  start.remove_prefix(std::min(kAfterHeader, start.size()));
  if (start.size() < 4 || !start.substr(4).starts_with(kCommentOpening)) return {};
  const size_t length = png_get_uint_32(reinterpret_cast<png_const_bytep>(start.data()));
  const std::string_view chunk = start.substr(4, 4 + length);
  return chunk.substr(std::min(kCommentOpening.size(), chunk.size()));
}

}  // namespace boxwright::photos
