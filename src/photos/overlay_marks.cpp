#include "photos/overlay_marks.h"

#include "photos/codecs.h"
#include "photos/files.h"
#include "photos/names.h"

namespace boxwright::photos {

std::string overlay_comment(const std::string& digest) { return "boxwright-run overlay of " + digest; }

std::string overlay_comment_in(const std::filesystem::path& path) {
  constexpr size_t kEnoughForTheComment = 2048;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return "";
  const std::string start = start_of_file(path, kEnoughForTheComment);
  const std::string opening = overlay_comment("");
  if (const std::string_view comment = png_comment(start); comment.starts_with(opening)) return std::string(comment);
  // In an MP4 it is in the header, and the zero that begins the length of the next box ends it.
  const size_t at = start.find(opening);
  if (start.find("ftyp") != 4 || at == std::string::npos) return "";
  return start.substr(at, start.find('\0', at) - at);
}

bool is_overlay(const std::filesystem::path& path) {
  const std::string name = lower_case(path.filename().native());
  return name.ends_with(kOverlayEnding) || name.ends_with(kVideoOverlayEnding) || !overlay_comment_in(path).empty();
}

}  // namespace boxwright::photos
