// Reads JSON as Python writes it, which is more than the standard allows.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace run {

using Json = nlohmann::json;

struct JsonError : std::runtime_error {
  JsonError(const std::string& message, bool is_unfinished)
      : std::runtime_error(message), is_unfinished(is_unfinished) {}

  bool is_unfinished;  // Nothing is wrong but that the text ends too soon.
};

/// NaN and Infinity are null, and a string may hold the bytes that `json_string` escapes. If `members` names any, the
/// outermost object's other lists and objects come out empty, and take no time or memory.
Json parse_json(std::string_view text, std::initializer_list<std::string_view> members = {});
Json parse_json_file(const std::filesystem::path& path, std::initializer_list<std::string_view> members = {});

/// The bytes of a string that was parsed here.
std::string string_of(const Json& value);

/// The same text for the same value, however it was laid out. 42.0 is 42, as tables of data confuse the two.
std::string compact_text(const Json& value);

}  // namespace run
