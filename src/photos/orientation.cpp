#include "photos/orientation.h"

#include <algorithm>
#include <optional>
#include <string_view>

namespace boxwright::photos {
namespace {

using namespace std::string_view_literals;

std::optional<int64_t> exif_orientation(std::string_view tiff) {
  constexpr int64_t kOrientationTag = 0x112;
  constexpr int64_t kShort = 3;
  constexpr int64_t kLong = 4;
  constexpr int64_t kEntryBytes = 12;
  while (tiff.starts_with("Exif\0\0"sv)) tiff.remove_prefix(6);
  if (!tiff.starts_with("II") && !tiff.starts_with("MM")) return std::nullopt;
  const auto number = [&](int64_t at, int bytes) {
    int64_t value = 0;
    for (int i = 0; i < bytes && at + bytes <= std::ssize(tiff); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (tiff[0] == 'M' ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const int64_t directory = number(4, 4);
  for (int64_t index = 0; index < number(directory, 2); ++index) {
    const int64_t entry = directory + 2 + index * kEntryBytes;
    const int64_t type = number(entry + 2, 2);
    if (number(entry, 2) == kOrientationTag && (type == kShort || type == kLong)) {
      return number(entry + 8, type == kShort ? 2 : 4);
    }
  }
  return std::nullopt;
}

int64_t xmp_orientation(std::string_view xmp) {
  for (const std::string_view opening : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(opening);
    if (at != std::string_view::npos && at + opening.size() < xmp.size()) return xmp[at + opening.size()] - '0';
  }
  return 1;
}

}  // namespace

Image upright(StoredImage stored) {
  const int64_t orientation =
      stored.orientation.value_or(exif_orientation(stored.exif).value_or(xmp_orientation(stored.xmp)));
  if (orientation < 2 || orientation > 8) return std::move(stored.image);
  const Image& image = stored.image;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  Image result = transposed ? Image(image.width, image.height) : Image(image.height, image.width);
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      const uint8_t* pixel = image.at(from_bottom ? image.height - 1 - y : y, from_right ? image.width - 1 - x : x);
      std::copy_n(pixel, 3, transposed ? result.at(x, y) : result.at(y, x));
    }
  }
  return result;
}

}  // namespace boxwright::photos
