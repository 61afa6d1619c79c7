// The headers that generated code is made with. Their texts are built in, so that none has to be found at run time.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace boxwright::codegen {

struct HeaderText {
  std::string_view path;
  std::string_view text;
};

/// The text of each of `paths`, after that of the headers that it includes in quotes, and each only once.
/// They are this layer's, or among `others`.
std::string header_texts(const std::vector<std::string>& paths, std::span<const HeaderText> others = {});

}  // namespace boxwright::codegen
