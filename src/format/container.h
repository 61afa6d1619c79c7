// A safetensors file whose metadata begins with a checksum, and names a format and its version.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "format/file.h"
#include "format/saved_model.h"

namespace boxwright::format {

using Metadata = std::map<std::string, std::string>;

void write_container(const std::string& path, const Metadata& metadata, const std::vector<Weight>& tensors,
                     int version = kVersion);

/// An open file whose version, layout and checksum have been checked. That takes little memory, whatever it claims.
class Container {
 public:
  struct Entry {
    DType dtype = DType::f32;
    Ints shape;
    int64_t begin = 0;  // From the start of the data.
    int64_t end = 0;
  };

  explicit Container(const std::string& path);

  void read(const Entry& entry, void* into) const;

  Metadata metadata;
  std::map<std::string, Entry> tensors;

 private:
  std::string read_header();
  void check_layout() const;
  void check_sum(std::string header) const;

  File file_;
  int64_t data_start_ = 0;
};

/// Whether JSON text is small and shallow enough to parse in bounded memory and stack.
bool is_modest_json(std::string_view text);

}  // namespace boxwright::format
