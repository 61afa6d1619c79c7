#include "photos/names.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

namespace boxwright::photos {
namespace {

namespace fs = std::filesystem;

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

}  // namespace

std::string identity_of(const fs::path& path) {
  const fs::path whole = path.is_absolute() ? path : fs::current_path() / path;
  std::error_code failure;
  const fs::path folder = fs::weakly_canonical(whole.parent_path(), failure);
  return failure ? whole : folder / whole.filename();
}

std::vector<std::string> endings_of(const fs::path& path) {
  std::vector<std::string> endings;
  for (const std::string& whole : {(fs::current_path() / path).lexically_normal().string(), identity_of(path)}) {
    endings.push_back(whole);
    for (size_t slash = whole.find('/'); slash != std::string::npos; slash = whole.find('/', slash + 1)) {
      endings.push_back(whole.substr(slash + 1));
    }
  }
  std::ranges::stable_sort(endings, std::greater(), [](const std::string& ending) { return ending.size(); });
  return endings;
}

std::string as_ending(const fs::path& path) {
  std::string ending = path.lexically_normal();
  while (ending.starts_with("../")) ending.erase(0, 3);
  return ending;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (is_ascii(lower)) return lower;
  try {
    std::u32string letters = fs::path(lower).u32string();
    for (char32_t& letter : letters) letter = utf8proc_tolower(letter);
    return fs::path(letters);
  } catch (const fs::filesystem_error&) {
    return lower;  // A file's name need not be UTF-8.
  }
}

std::string advice_on_accents(const std::string& name) {
  return is_ascii(name) ? "" : " (accents must be encoded alike on both sides, as Unicode's NFC or NFD)";
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace boxwright::photos
