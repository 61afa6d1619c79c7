// The readers of each format. libjpeg and libpng report errors through a callback, from which these throw.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "images/image.h"

namespace run {

/// The pixels as they are stored, and what may say which way up they go.
struct StoredImage {
  Image image;
  std::string exif;
  std::string xmp;
};

StoredImage read_jpeg(std::FILE* file, int64_t most_pixels);
StoredImage read_png(std::FILE* file, int64_t most_pixels);

/// A PNG file's bytes. The comment comes straight after the header, where `png_comment` finds it.
std::string encode_png(const Image& image, std::string_view comment);

/// From the first bytes of a file. Empty if there is none in that place.
std::string_view png_comment(std::string_view start);

/// Throws if an image of this size is not to be decoded.
void check_pixel_count(int64_t height, int64_t width, int64_t most_pixels);

}  // namespace run
