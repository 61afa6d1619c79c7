// The formats that photos come in, also those that cannot be read: such a photo must fail, and not be passed over.
#pragma once

#include <cstddef>
#include <string_view>

namespace run {

struct ImageFormat {
  std::string_view name;
  std::string_view extensions;  // In lower case, and each with its dot and a space after it.
  bool (*begins)(std::string_view start);
  bool is_read = false;
};

/// How much of a file tells its format.
constexpr size_t kSignatureLength = 32;

/// Both give null for what is no photo.
const ImageFormat* format_by_contents(std::string_view start);
const ImageFormat* format_by_extension(std::string_view lower_case_extension);

}  // namespace run
