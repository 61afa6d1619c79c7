#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "boxwright/boxwright.hpp"
#include "coco/annotations.h"
#include "progress.h"

namespace run {

/// The `category_id` of each label, as JSON: that of the category with its class's name, or else the label.
class CategoryIds {
 public:
  CategoryIds(const std::optional<Annotations>& annotations, const boxwright::Model& model, Progress& progress);

  /// Throws if the id would be another class's. A class without a category is reported once, when it is first found,
  /// since models have classes such as "background" and "N/A" that they never find.
  std::string of(int64_t label);

  /// For each named class; empty where `of` throws.
  std::vector<std::string> by_label() const;

 private:
  using Categories = std::vector<Annotations::Entry>;

  struct Choice {
    std::string id;
    std::string remark;
  };

  Choice choose(int64_t label) const;

  const boxwright::Model& model_;
  Progress& progress_;
  std::optional<Categories> categories_;
  std::vector<Categories> matches_;  // By label.
  std::set<int64_t> reported_;
};

}  // namespace run
