// stb_image decodes the pixels. It knows neither runs nor every header, and takes a short file or palette for a whole
// one. So it is given the picture with the plainest header, a full palette, and rows that are known to be there.
#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <memory>
#include <stdexcept>

#include "photos/codecs.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#include <stb_image.h>

namespace boxwright::photos {
namespace {

constexpr uint32_t kBmpFileHeader = 14;
constexpr uint32_t kBmpPlainHeader = 40;
constexpr uint32_t kBmpColours = 256;
enum BmpCompression : uint32_t { bmp_plain, bmp_runs_of_8, bmp_runs_of_4, bmp_bit_fields };

[[noreturn]] void bmp_is(const std::string& fault) { throw std::runtime_error("the BMP is " + fault); }

uint32_t little_endian_at(std::string_view bytes, size_t offset, size_t length) {
  if (offset + length > bytes.size()) bmp_is("truncated");
  uint32_t value = 0;
  while (length > 0) value = value << 8 | static_cast<uint8_t>(bytes[offset + --length]);
  return value;
}

struct BmpHeader {
  explicit BmpHeader(std::string_view start) {
    const auto field = [&](size_t offset, size_t length = 4) { return little_endian_at(start, offset, length); };
    first_row = field(10);
    const uint32_t size = field(14);
    const bool is_of_os2 = size == 12;
    if (!is_of_os2 && (size < kBmpPlainHeader || size > 124)) bmp_is("damaged");
    width = is_of_os2 ? field(18, 2) : field(18);
    signed_height = static_cast<int32_t>(is_of_os2 ? field(20, 2) : field(22));
    bits = field(is_of_os2 ? 24 : 28, 2);
    if (!is_of_os2) compression = field(30);
    const bool has_palette = bits == 1 || bits == 4 || bits == 8;
    const bool has_fields = bits == 16 || bits == 32;
    const std::array is_known{has_palette || has_fields || bits == 24, bits == 8, bits == 4, has_fields || bits == 24};
    if (compression >= is_known.size() || !is_known.at(compression)) {
      bmp_is("of a kind that cannot be read: " + std::to_string(bits) + " bits, with compression " +
             std::to_string(compression));
    }
    if (bits == 24) compression = bmp_plain;
    if (compression == bmp_bit_fields) masks = {field(54), field(58), field(62)};
    if (!has_palette) return;
    const uint32_t count = is_of_os2 || field(46) == 0 ? 1 << bits : std::min(field(46), kBmpColours);
    for (uint32_t i = 0; i < count; ++i) palette.push_back(field(kBmpFileHeader + size + i * (is_of_os2 ? 3 : 4), 3));
    palette.resize(kBmpColours);
    if (first_row == kBmpFileHeader + size) first_row += 4 * count;  // Some writers leave the palette out of it.
  }

  int64_t height() const { return std::abs(signed_height); }
  int64_t row_bytes() const { return (width * bits + 31) / 32 * 4; }

  std::string plainest() const {
    std::vector<uint32_t> tail = palette;
    if (compression == bmp_bit_fields) tail.assign(masks.begin(), masks.end());
    const int64_t length = kBmpFileHeader + kBmpPlainHeader + 4 * std::ssize(tail);
    std::vector<int64_t> words{0, 0, length, kBmpPlainHeader, width, signed_height, bits << 16 | 1, compression};
    words.resize(words.size() + 5);
    words.insert(words.end(), tail.begin(), tail.end());
    std::string bytes = "BM";
    for (const int64_t word : words) {
      for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(word >> shift);
    }
    return bytes;
  }

  int64_t first_row = 0;
  int64_t width = 0;
  int64_t signed_height = 0;  // Negative if the top row comes first.
  uint32_t bits = 0;
  uint32_t compression = bmp_plain;
  std::array<uint32_t, 3> masks{0x7c00, 0x3e0, 0x1f};
  std::vector<uint32_t> palette;
};

/// Rows of a byte for each pixel. Those that the runs skip have the first colour.
std::string expanded_runs(std::string_view runs, const BmpHeader& header, bool has_nibbles) {
  std::string rows(header.row_bytes() * header.height(), '\0');
  size_t at = 0;
  const auto next = [&] { return little_endian_at(runs, at++, 1); };
  int64_t x = 0;
  int64_t y = 0;
  const auto put = [&](uint32_t byte, uint32_t index) {
    if (has_nibbles) byte = index % 2 == 0 ? byte >> 4 : byte & 15;
    if (x < header.width) rows[y * header.row_bytes() + x++] = static_cast<char>(byte);
  };
  while (y < header.height() - (x == header.width)) {
    const uint32_t count = next();
    const uint32_t code = next();
    if (count > 0) {
      for (uint32_t i = 0; i < count; ++i) put(code, i);
    } else if (code == 0) {  // The end of a row.
      x = 0;
      ++y;
    } else if (code == 1) {  // The end of the picture.
      break;
    } else if (code == 2) {  // A jump.
      x = std::min<int64_t>(x + next(), header.width);
      y += next();
    } else {  // So many pixels as they are.
      for (uint32_t i = 0, byte = 0; i < code; ++i) put(byte = has_nibbles && i % 2 == 1 ? byte : next(), i);
      at += at % 2;
    }
  }
  return rows;
}

/// stb_image widens a sample of 5 or 6 bits by repeating it, and Pillow by scaling it.
void rescale_short_samples(Image& image, const std::array<uint32_t, 3>& masks) {
  for (size_t channel = 0; channel < 3; ++channel) {
    const int bits = std::popcount(masks.at(channel));
    for (size_t i = channel; i < image.pixels.size(); i += 3) {
      image.pixels[i] = (image.pixels[i] >> (8 - bits)) * 255 / ((1 << bits) - 1);
    }
  }
}

}  // namespace

StoredImage read_bmp(std::FILE* file, const PixelLimit& limit) {
  constexpr size_t kEnoughForHeaders = 2048;
  BmpHeader header(take_bytes(file, kEnoughForHeaders));
  limit.admit(header.height(), header.width);
  if (fseeko(file, header.first_row, SEEK_SET) != 0) bmp_is("truncated");

  std::string rows;
  if (header.compression == bmp_runs_of_8 || header.compression == bmp_runs_of_4) {
    const bool has_nibbles = header.bits == 4;
    header.bits = 8;
    header.compression = bmp_plain;
    rows = expanded_runs(rest_of_file(file, limit), header, has_nibbles);
  } else {
    rows = take_bytes(file, header.row_bytes() * header.height());
    const int64_t last_row = (header.width * header.bits + 7) / 8;  // It need not be padded.
    if (std::ssize(rows) < header.row_bytes() * (header.height() - 1) + last_row) bmp_is("truncated");
  }
  rows.insert(0, header.plainest());
  if (rows.size() > INT_MAX) bmp_is("longer than 2 GiB");

  int width = 0;
  int height = 0;
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load_from_memory(reinterpret_cast<const uint8_t*>(rows.data()), static_cast<int>(rows.size()), &width,
                            &height, nullptr, 3),
      stbi_image_free);
  if (!pixels) throw std::runtime_error(std::string("the BMP cannot be decoded: ") + stbi_failure_reason());
  std::string().swap(rows);
  StoredImage stored{Image(height, width)};
  std::copy_n(pixels.get(), stored.image.pixels.size(), stored.image.pixels.data());
  if (header.bits == 16) rescale_short_samples(stored.image, header.masks);
  return stored;
}

}  // namespace boxwright::photos
