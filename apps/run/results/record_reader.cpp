#include "results/record_reader.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "libraries.h"
#include "photos/names.h"
#include "records/json_text.h"
#include "results/records.h"

namespace run {
namespace {

using Visit = std::function<void(const Record&)>;

struct Line {
  std::string text;  // Without blanks around it, and never empty.
  int64_t number = 0;
  int64_t end = 0;  // The offset after it and its line end.
  bool is_ended = false;
  bool is_bare = false;  // Only a line feed was taken off.
};

/// The lines that are not blank, whichever system's line ends they have.
class LineReader {
 public:
  explicit LineReader(const std::filesystem::path& path) : path_(path), file_(path, std::ios::binary) {}

  std::optional<Line> next() {
    constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
    while (!rest_.empty() || refill()) {
      size_t length = std::min(rest_.find_first_of("\r\n"), rest_.size() - 1) + 1;
      length += rest_.substr(length - 1).starts_with("\r\n");
      const std::string_view whole = rest_.substr(0, length);
      rest_.remove_prefix(length);
      offset_ += std::ssize(whole);
      ++number_;
      const std::string_view text =
          trimmed(whole.substr(whole.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
      const bool is_fed = whole.ends_with('\n');
      if (text.empty()) continue;
      return Line{std::string(text), number_, offset_, is_fed || whole.ends_with('\r'),
                  is_fed && text.size() + 1 == length};
    }
    return std::nullopt;
  }

 private:
  bool refill() {
    if (!std::getline(file_, buffer_) && !file_.eof()) {
      throw std::system_error(errno, std::generic_category(), "cannot read " + path_.native());
    }
    if (file_.fail()) return false;
    rest_ = buffer_.append(file_.eof() ? "" : "\n");
    return true;
  }

  std::filesystem::path path_;
  std::ifstream file_;
  std::string buffer_;
  std::string_view rest_;
  int64_t number_ = 0;
  int64_t offset_ = 0;
};

std::string_view without_comma(std::string_view line) { return line.substr(line.starts_with(',') ? 1 : 0); }

/// A loss of power can leave zeros where the end of a file should be.
std::string_view before_zeros(std::string_view line) { return line.substr(0, line.find('\0')); }

bool opens_a_record(std::string_view text, Format format) {
  const std::string opening = std::string(record_opening(format)) + '"';
  return text.starts_with(opening) || opening.starts_with(text);
}

bool is_valid(std::string_view text, Format format) {
  try {
    parse_record(text, format);
    return true;
  } catch (const JsonError&) {
    return false;
  }
}

/// Whether `text`, the last line of a file, is the first part of a record.
bool is_torn(std::string_view text, bool is_ended, Format format) {
  const std::string_view start = before_zeros(text);
  if (!opens_a_record(start, format)) return false;
  if (start.empty() || start.size() < text.size()) return true;
  // A photo's COCO results can be cut between two of its objects. So the list is left open here, and it must be
  // possible to go on from what there is.
  try {
    parse_json(is_coco(format) ? "[" + std::string(text) : text);
    return false;
  } catch (const JsonError& error) {
    if (!error.is_unfinished) return false;
  }
  return !is_coco(format) || !is_ended || !is_valid(text, format);
}

Record record_of(std::string_view text, const Json& value, Format format) {
  const auto name_in = [](const Json& object, const std::string& key) {
    if (!object.contains(key) || !object[key].is_string()) throw std::runtime_error("it has no \"" + key + '"');
    return string_of(object[key]);
  };
  if (!is_coco(format)) return {text, value, name_in(value, "file")};
  if (value.empty()) throw std::runtime_error("it is empty");
  Record record{text, value, name_in(value[0], "file_name"), compact_text(value[0].value("image_id", Json()))};
  for (const Json& object : value) {
    if (name_in(object, "file_name") != record.photo) throw std::runtime_error("it is about several photos");
  }
  return record;
}

/// COCO results that an editor or a script has laid out anew.
void read_whole_list(const std::filesystem::path& path, Format format, const Visit& visit) {
  Json list = parse_json_file(path);
  std::vector<Json> records;
  std::map<std::string, size_t> places;
  for (Json& object : list) {
    if (!object.contains("file_name")) throw std::runtime_error("it has a result without a \"file_name\"");
    const auto [place, is_new] = places.emplace(compact_text(object["file_name"]), records.size());
    if (is_new) records.push_back(Json::array());
    records[place->second].push_back(std::move(object));
  }
  for (const Json& record : records) visit(record_of(comma_separated(record, compact_text), record, format));
}

}  // namespace

Json parse_record(std::string_view text, Format format) {
  return parse_json(is_coco(format) ? "[" + std::string(text) + "]" : text);
}

std::optional<int64_t> read_records(const std::filesystem::path& path, Format format, const Visit& visit) {
  LineReader lines(path);
  std::optional<Line> line = lines.next();
  std::optional<int64_t> end = 0;
  const auto pass = [&](const Line& kept, bool is_as_written) {
    const bool follows = end && is_as_written && kept.is_bare && *end + std::ssize(kept.text) + 1 == kept.end;
    end = follows ? std::optional(kept.end) : std::nullopt;
  };

  if (line && line->text.starts_with(is_coco(format) ? '{' : '[')) {
    throw std::runtime_error(is_coco(format) ? "it holds JSON Lines, and --format asks for COCO results"
                                             : "it holds a list, as COCO results do, and --format asks for JSON Lines");
  }
  if (line && line->text.starts_with('[')) {
    const Line bracket = *std::exchange(line, lines.next());
    const bool is_indented = line && line->text == "{" && line->is_ended;
    const bool has_a_photo_to_a_line =
        before_zeros(bracket.text) == "[" && !is_indented &&
        (!line || line->text == "]" || opens_a_record(before_zeros(without_comma(line->text)), format));
    if (!has_a_photo_to_a_line) {
      read_whole_list(path, format, visit);
      return std::nullopt;
    }
    pass(bracket, bracket.text == "[");
  }

  for (bool is_first = true; line; is_first = false) {
    const Line current = *std::exchange(line, lines.next());
    const std::string_view text = is_coco(format) ? without_comma(current.text) : current.text;
    if (!line && ((is_coco(format) && before_zeros(text) == "]") || is_torn(text, current.is_ended, format))) break;
    Json value;
    std::optional<Record> record;
    try {
      value = parse_record(text, format);
      record.emplace(record_of(text, value, format));
    } catch (const std::runtime_error& error) {
      // The parser has seen only this line, and would call it the first.
      std::string cause = error.what();
      if (const size_t colon = cause.find(": "); cause.starts_with("parse error")) cause.erase(0, colon + 2);
      throw std::runtime_error("line " + std::to_string(current.number) + " is not a record in valid JSON: " + cause);
    }
    visit(*record);
    pass(current, !is_coco(format) || current.text.starts_with(',') != is_first);
  }
  return end;
}

}  // namespace run
