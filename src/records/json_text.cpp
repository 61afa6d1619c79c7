#include "records/json_text.h"

#include <utf8proc.h>

#include <array>
#include <charconv>

#include "records/elements.h"

namespace boxwright::records {
namespace {

template <class T>
std::string text_of(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else if constexpr (!std::is_floating_point_v<T>) {
    return text_of(static_cast<float>(value));
  } else {
    if (!std::isfinite(value)) return "null";
    std::array<char, 32> buffer{};
    const std::string digits(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
    return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
  }
}

}  // namespace

std::string json_string(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out = "\"";
  while (!text.empty()) {
    const auto byte = static_cast<uint8_t>(text[0]);
    int32_t character = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
    if (byte == '"' || byte == '\\') out += '\\';
    if (length > 0 && character >= ' ') {
      out += text.substr(0, length);
    } else {
      out += std::string(byte < ' ' ? "\\u00" : "\\udc") + kDigits[byte / 16] + kDigits[byte % 16];
    }
    text.remove_prefix(std::max<ptrdiff_t>(length, 1));
  }
  return out + '"';
}

std::string json_number(float value) { return text_of(value); }

std::string json_array(const Tensor& tensor, size_t axis, int64_t first) {
  if (axis == tensor.shape().size())
    return with_elements(tensor, [&](const auto* data) { return text_of(data[first]); });
  const int64_t stride = element_count(tensor, axis + 1);
  std::string text = "[";
  for (int64_t i = 0; i < tensor.shape()[axis]; ++i)
    text += (i ? "," : "") + json_array(tensor, axis + 1, first + i * stride);
  return text + "]";
}

}  // namespace boxwright::records
