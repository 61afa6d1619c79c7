// The readers of each format, which start at the first byte of a file. Where a library reports errors through a
// callback, they throw from it.
#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "photos/image.h"
#include "photos/limit.h"

namespace boxwright::photos {

/// The pixels as they are stored, and what may say which way up they go.
struct StoredImage {
  Image image;
  std::string exif;
  std::string xmp;
  std::optional<int64_t> orientation;  // As EXIF numbers them, in a format that has its own place for it.
};

/// Only these two can read a pipe.
StoredImage read_jpeg(std::FILE* file, const PixelLimit& limit);
StoredImage read_png(std::FILE* file, const PixelLimit& limit);

StoredImage read_webp(std::FILE* file, const PixelLimit& limit);
StoredImage read_tiff(std::FILE* file, const PixelLimit& limit);
StoredImage read_bmp(std::FILE* file, const PixelLimit& limit);
StoredImage read_heic(std::FILE* file, const PixelLimit& limit);
StoredImage read_avif(std::FILE* file, const PixelLimit& limit);

/// Up to `count` more bytes. Memory is taken only for those that are there.
std::string take_bytes(std::FILE* file, size_t count);

/// Throws if that is more than an image within the limit can need.
std::string rest_of_file(std::FILE* file, const PixelLimit& limit);

/// A channel of RGB from its ink and the black ink, as Pillow converts them.
inline uint8_t light_under(int ink, int black) { return 255 - black - (ink * (255 - black) + 127) / 255; }

/// A PNG file's bytes. The comment comes straight after the header, where `png_comment` finds it.
std::string encode_png(const Image& image, std::string_view comment);

/// From the first bytes of a file. Empty if there is none in that place.
std::string_view png_comment(std::string_view start);

}  // namespace boxwright::photos
