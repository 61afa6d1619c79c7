#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coco/annotations.h"
#include "libraries.h"
#include "photos/listing.h"

namespace run {

/// The `image_id` of each photo, as JSON. No two photos get the same one.
class ImageIds {
 public:
  /// Without annotations, an image's id is its name if every name is another number, and otherwise its place from 1.
  ImageIds(const std::optional<Annotations>& annotations, const std::vector<Photo>& photos);

  /// Throws if the annotations give the photo none, or several, or one that is another photo's.
  std::string of(const Photo& photo) const;

  /// Those that the photo at `path` could have, whoever has them. Without annotations, none unless it is in this run.
  std::set<std::string> candidates(const std::filesystem::path& path) const { return match(path).ids; }

  /// Gives `id` to a photo that has it in earlier results.
  void reserve(const std::string& id, const std::string& identity) { owners_[id] = identity; }

 private:
  using IdsByName = std::map<std::string, std::set<std::string>>;

  struct Match {
    std::set<std::string> ids;
    bool is_exact = false;
  };

  void number(const std::vector<Photo>& photos);
  Match match(const std::filesystem::path& path) const;

  bool is_annotated_;
  IdsByName by_name_;  // An ending of a path; without annotations, an identity.
  IdsByName by_lower_case_name_;
  std::map<std::string, std::string> owners_;  // The identity that has each id.
};

}  // namespace run
