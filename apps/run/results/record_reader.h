// Reads a file of results, as a run, a kill or an editor left it.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "options.h"
#include "results/json_reader.h"

namespace run {

/// One photo's results.
struct Record {
  std::string_view text;  // As `Output::add` takes it.
  const Json& value;      // An object; in COCO results, a list of them.
  std::string photo;
  std::string image_id;  // As JSON. Empty in JSON Lines.
};

/// Calls `visit` with each record but a torn last one, and throws, naming the line, at anything else.
///
/// Gives the offset at which the records end if all before it is as a run writes it, and otherwise nothing: the file
/// has got a byte order mark, other line ends, blank lines or another layout.
std::optional<int64_t> read_records(const std::filesystem::path& path, Format format,
                                    const std::function<void(const Record&)>& visit);

/// The value of a record from its text.
Json parse_record(std::string_view text, Format format);

}  // namespace run
