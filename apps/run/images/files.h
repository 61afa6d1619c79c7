#pragma once

#include <filesystem>

#include "images/image.h"

namespace run {

/// Whether the file begins as a JPEG or a PNG does.
bool looks_like_image(const std::filesystem::path& path);

/// What Pillow's exif_transpose and convert("RGB") give. The contents decide the format.
Image read_image(const std::filesystem::path& path, int64_t most_pixels);

/// As a PNG, which appears whole or not at all.
void write_image(const std::filesystem::path& path, const Image& image);

}  // namespace run
