// When two paths, or two names that people have typed, mean the same.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace boxwright::photos {

/// The same text for `a.jpg`, `./a.jpg`, its absolute path and a path through a link to its folder. A link to a file is
/// a photo of its own.
std::string identity_of(const std::filesystem::path& path);

/// `/a/b.jpg`, `a/b.jpg` and `b.jpg`, for the file `/a/b.jpg` by any path.
std::vector<std::string> endings_of(const std::filesystem::path& path);

/// The ending that `path` has wherever it starts from: `a/b.jpg` for `.././a//b.jpg`.
std::string as_ending(const std::filesystem::path& path);

std::string lower_case(std::string_view text);

/// What to add to the message that `name` was not found, if it could have been spelt in another way.
std::string advice_on_accents(const std::string& name);

std::string_view trimmed(std::string_view text);

}  // namespace boxwright::photos
