#pragma once

#include <optional>
#include <string>

#include "draft.h"
#include "options.h"

namespace run {

/// Where the records go, one to a line and each in one write.
///
/// A file is valid after every record: COCO's closing bracket is written each time, and the next record replaces it.
class Output {
 public:
  /// Opens and locks a file, but leaves it as it is until `start`.
  explicit Output(const Options& options);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  /// The file's own path, through any link. Empty for a pipe or a terminal.
  const std::filesystem::path& file() const { return file_; }
  /// False also for a file that has only a descriptor, such as a temporary one behind /dev/stdout.
  bool is_in_a_folder() const { return is_file() && !is_nameless_; }

  /// Goes on after the records that end at this offset or, given none, after all that `read_records` finds.
  void start(std::optional<int64_t> end_of_records);
  void add(const std::string& record);
  void finish();

 private:
  void open_file(const Options& options);
  void rewrite();
  void append(const std::string& text);
  bool write_all(std::string_view text, int64_t offset) const;
  bool is_file() const { return !file_.empty(); }
  std::string closing() const { return is_coco(format_) ? "]\n" : ""; }

  Format format_;
  std::string name_ = "standard output";
  std::filesystem::path file_;
  bool is_nameless_ = false;
  int opened_ = -1;
  std::optional<Draft> rewritten_;
  int descriptor_;   // Standard output, or one of the two above.
  int64_t end_ = 0;  // Of the last whole record.
};

}  // namespace run
