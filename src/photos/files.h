#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "photos/image.h"
#include "photos/limit.h"

namespace boxwright::photos {

/// Up to `count` bytes; none if the file cannot be read.
std::string start_of_file(const std::filesystem::path& path, size_t count);

/// What Pillow's exif_transpose and convert("RGB") give. The contents decide the format.
Image read_image(const std::filesystem::path& path, const PixelLimit& limit);

/// The same, from a file's contents.
Image decode_image(std::string_view contents, const PixelLimit& limit);

}  // namespace boxwright::photos
