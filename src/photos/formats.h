// The formats that photos come in, also those that cannot be read: such a photo must fail, and not be passed over.
#pragma once

#include <cstddef>
#include <string_view>

#include "photos/codecs.h"

namespace boxwright::photos {

struct ImageFormat {
  std::string_view name;
  std::string_view extensions;  // In lower case, and each with its dot and a space after it.
  bool (*begins)(std::string_view start);
  StoredImage (*read)(std::FILE* file, const PixelLimit& limit) = nullptr;
};

constexpr std::string_view kFormatsThatAreRead = "a JPEG, PNG, WebP, TIFF, BMP, HEIC or AVIF";

/// How much of a file tells its format.
constexpr size_t kSignatureLength = 400;

/// Both give null for what is no photo.
const ImageFormat* format_by_contents(std::string_view start);
const ImageFormat* format_by_extension(std::string_view lower_case_extension);

/// Whether a file is a video. `start` is empty if it cannot be looked at, and a photo's contents go before any name.
bool is_video(std::string_view start, std::string_view lower_case_extension);

}  // namespace boxwright::photos
