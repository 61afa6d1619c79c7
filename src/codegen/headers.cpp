#include "codegen/headers.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "ir/error.h"

namespace boxwright::codegen {
namespace {

#include "codegen_texts.h"

struct Joiner {
  void add(const std::string& path) {
    if (!seen.insert(path).second) return;
    const auto found = std::ranges::find(headers, path, &HeaderText::path);
    ensure(found != headers.end(), "the header ", path, " is not built in");
    std::istringstream lines{std::string(found->text)};
    for (std::string line; std::getline(lines, line);) {
      constexpr std::string_view kInclude = "#include \"";
      if (line.starts_with(kInclude)) {
        add(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()));
      } else if (line != "#pragma once") {
        text += line + "\n";
      }
    }
  }

  std::vector<HeaderText> headers;
  std::set<std::string> seen;
  std::string text;
};

}  // namespace

std::string header_texts(const std::vector<std::string>& paths, std::span<const HeaderText> others) {
  Joiner joiner{{std::begin(kTexts), std::end(kTexts)}};
  joiner.headers.insert(joiner.headers.end(), others.begin(), others.end());
  for (const std::string& path : paths) joiner.add(path);
  return joiner.text;
}

}  // namespace boxwright::codegen
