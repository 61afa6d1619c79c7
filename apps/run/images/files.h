#pragma once

#include <filesystem>
#include <string>

#include "images/image.h"

namespace run {

/// Up to `count` bytes; none if the file cannot be read.
std::string start_of_file(const std::filesystem::path& path, size_t count);

/// What Pillow's exif_transpose and convert("RGB") give. The contents decide the format.
Image read_image(const std::filesystem::path& path, int64_t most_pixels);

}  // namespace run
