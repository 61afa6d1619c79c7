#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace run {

/// What the results take from a file of COCO annotations.
struct Annotations {
  struct Entry {
    std::string name;
    std::string id;  // As JSON, since it can be a number or a string.
  };

  std::vector<Entry> images;
  std::vector<Entry> categories;
  bool has_quoted_numbers = false;  // Ids such as "42", which have been read as 42.
};

Annotations read_annotations(const std::filesystem::path& path);

}  // namespace run
