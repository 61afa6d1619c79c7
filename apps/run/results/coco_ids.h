#pragma once

#include <map>
#include <optional>
#include <vector>

#include "boxwright/boxwright.hpp"
#include "photos.h"

namespace run {

/// The numbers by which COCO results name images and categories.
class CocoIds {
 public:
  /// Without annotations, an image's id is its name if every name is another number, and otherwise its place from 1.
  CocoIds(const std::vector<Photo>& photos, const std::filesystem::path& annotations, const boxwright::Model& model);

  /// Nothing if the annotations do not list the photo.
  std::optional<int64_t> image(const std::filesystem::path& path) const;
  /// The annotations' category with the name of the label's class, or else the label.
  int64_t category(int64_t label) const;

 private:
  void read_annotations(const std::vector<Photo>& photos, const std::filesystem::path& path,
                        const boxwright::Model& model);

  std::map<std::string, int64_t> images_;  // By identity.
  std::map<int64_t, int64_t> categories_;
};

}  // namespace run
