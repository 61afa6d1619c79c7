#pragma once

#include <string>
#include <vector>

#include "options.h"
#include "results/records.h"

namespace run {

/// Where the records go, one to a line and each in one write.
///
/// A file is valid after every record: COCO's closing bracket is written each time, and the next record replaces it.
class Output {
 public:
  explicit Output(const Options& options);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  /// The records that an earlier run left, when resuming.
  const std::vector<Subject>& earlier() const { return earlier_; }

  void add(const std::string& record);
  void finish();

 private:
  void open_file(const Options& options);
  void read_earlier(const std::filesystem::path& path);
  void append(const std::string& text);
  bool write_all(std::string_view text, int64_t offset) const;
  std::string closing() const { return format_ == Format::coco ? "]\n" : ""; }

  Format format_;
  std::string name_ = "standard output";
  int descriptor_;
  bool is_file_ = false;
  int64_t end_ = 0;  // Of the last whole record.
  bool has_records_ = false;
  std::vector<Subject> earlier_;
};

}  // namespace run
