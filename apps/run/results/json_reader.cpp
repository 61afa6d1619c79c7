#include "results/json_reader.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>

#include "libraries.h"
#include "records/json_text.h"

namespace run {
namespace {

constexpr int kDeepestNesting = 100;
constexpr std::array<std::string_view, 3> kNonNumbers{"NaN", "Infinity", "-Infinity"};

/// With its quotes, of the string that `text` begins with.
size_t quoted_length(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

/// The parser refuses the \udcXX of a byte that is not UTF-8. It becomes a NUL, which no name has, and the two digits.
void append_quoted(std::string& out, std::string_view quoted) {
  for (size_t slash = quoted.find('\\'); slash != std::string_view::npos; slash = quoted.find('\\')) {
    const std::string_view escape = quoted.substr(slash, 6);
    int code = 0;
    if (escape.size() == 6 && escape[1] == 'u') std::from_chars(&escape[2], escape.data() + 6, code, 16);
    const bool is_byte = code >> 8 == 0xdc;
    const bool is_pair = code >= 0xd800 && code < 0xdc00;
    const size_t length = std::min(quoted.size(), slash + (is_byte ? 4 : is_pair ? 8 : 2));
    out.append(quoted.substr(0, is_byte ? slash : length)).append(is_byte ? "\\u0000" : "");
    quoted.remove_prefix(length);
  }
  out += quoted;
}

/// Standard JSON, with every line where it was.
std::string standardised(std::string_view text, std::initializer_list<std::string_view> members) {
  std::string out;
  std::string_view key;
  int depth = 0;
  bool is_unwanted = false;
  while (!text.empty()) {
    const char first = text[0];
    if (first == ']' || first == '}') --depth;
    const bool is_kept = !is_unwanted || depth <= 1 || first == '\n';
    if ((first == '[' || first == '{') && ++depth > kDeepestNesting) {
      throw JsonError("it nests more than " + std::to_string(kDeepestNesting) + " deep", false);
    }
    if (first == '\0') throw JsonError("it has zero bytes, as UTF-16 does; save it as UTF-8", false);
    if (first == ':' && depth == 1)
      is_unwanted = members.size() > 0 && std::ranges::find(members, key) == members.end();

    size_t length = 1;
    if (first == '"') {
      length = quoted_length(text);
      key = text.substr(1, length - 2);
      if (is_kept) append_quoted(out, text.substr(0, length));
    } else if (is_kept) {
      const auto word =
          std::ranges::find_if(kNonNumbers, [&](std::string_view each) { return text.starts_with(each); });
      if (word != kNonNumbers.end()) length = word->size();
      out += word != kNonNumbers.end() ? "null" : text.substr(0, 1);
    }
    text.remove_prefix(length);
  }
  return out;
}

}  // namespace

Json parse_json(std::string_view text, std::initializer_list<std::string_view> members) {
  const std::string standard = standardised(text, members);
  try {
    return Json::parse(standard);
  } catch (const Json::exception& error) {
    // The library's message is "[its code] the cause; last read: the text", and the text can be of any length.
    std::string cause = error.what();
    cause = cause.substr(0, cause.find("; last read")).substr(cause.find("] ") + 2);
    const auto* located = dynamic_cast<const Json::parse_error*>(&error);
    throw JsonError(cause, located && located->byte > standard.size());
  }
}

Json parse_json_file(const std::filesystem::path& path, std::initializer_list<std::string_view> members) {
  std::ifstream file(path, std::ios::binary);
  if (file.peek(); file.fail()) throw std::system_error(errno, std::generic_category(), "cannot read " + path.native());
  std::ostringstream text;
  text << file.rdbuf();
  return parse_json(text.view(), members);
}

std::string string_of(const Json& value) {
  std::string text = value.get<std::string>();
  for (size_t at = text.find('\0'); at != std::string::npos && at + 3 <= text.size(); at = text.find('\0', at + 1)) {
    uint8_t byte = 0;
    std::from_chars(&text[at + 1], text.data() + at + 3, byte, 16);
    text.replace(at, 3, 1, static_cast<char>(byte));
  }
  return text;
}

std::string compact_text(const Json& value) {
  if (value.is_string()) return json_string(string_of(value));
  if (value.is_array()) return json_list(value, compact_text);
  const double real = value.is_number_float() ? value.get<double>() : NAN;
  if (real == std::trunc(real) && std::abs(real) <= 0x1p53) return std::to_string(std::llround(real));
  if (!value.is_object()) return value.dump();
  const auto member = [](const auto& item) { return json_string(item.key()) + ":" + compact_text(item.value()); };
  return "{" + comma_separated(value.items(), member) + "}";
}

}  // namespace run
