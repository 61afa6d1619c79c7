#include "coco/category_ids.h"

#include <algorithm>
#include <map>

#include "libraries.h"
#include "photos/names.h"
#include "records/json_text.h"

namespace run {
namespace {

/// The same for "Fire Hydrant", "fire_hydrant" and "firehydrant".
std::string plain_spelling(const std::string& name) {
  std::string plain = lower_case(trimmed(name));
  std::erase_if(plain, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return plain;
}

}  // namespace

CategoryIds::CategoryIds(const std::optional<Annotations>& annotations, const boxwright::Model& model,
                         Progress& progress)
    : model_(model), progress_(progress) {
  std::vector<std::string> classes;
  while (auto name = model.class_name(std::ssize(classes))) classes.push_back(std::move(*name));
  matches_.resize(classes.size());
  if (!annotations) return;
  if (classes.empty()) {
    progress.say("the model has no class names to find among the categories, so each label is its category_id");
    return;
  }

  // A category that is spelt exactly as one class is not also that of another which is spelt nearly so.
  categories_ = annotations->categories;
  const std::set<std::string> class_names(classes.begin(), classes.end());
  std::map<std::string, Categories> exact;
  std::map<std::string, Categories> near;
  for (const Annotations::Entry& category : *categories_) {
    Categories& same = class_names.contains(category.name) ? exact[category.name] : near[plain_spelling(category.name)];
    if (std::ranges::find(same, category.id, &Annotations::Entry::id) == same.end()) same.push_back(category);
  }
  for (size_t label = 0; label < classes.size(); ++label) {
    matches_[label] = exact.contains(classes[label]) ? exact[classes[label]] : near[plain_spelling(classes[label])];
  }
}

CategoryIds::Choice CategoryIds::choose(int64_t label) const {
  const std::string number = std::to_string(label);
  if (!categories_) return {number};
  const auto name = model_.class_name(label);
  const std::string subject = name ? "the class " + json_string(*name) : "the nameless label " + number;
  if (name && matches_[label].size() > 1) {
    const auto id = [](const Annotations::Entry& category) { return category.id; };
    return {"", "the annotations have several categories for " + subject + ": " + comma_separated(matches_[label], id)};
  }
  if (name && !matches_[label].empty()) return {matches_[label][0].id};

  const std::string lack = "the annotations have no category for " + subject + advice_on_accents(name.value_or(""));
  const auto other = std::ranges::find(*categories_, number, &Annotations::Entry::id);
  if (other == categories_->end()) return {number, lack + ", so its category_id is its label, " + number};
  return {"", lack + ", and its label, " + number + ", is the id of " + json_string(other->name) +
                  "; add a category of the class's name, or rename one"};
}

std::string CategoryIds::of(int64_t label) {
  const Choice choice = choose(label);
  if (choice.id.empty()) throw std::runtime_error(choice.remark);
  if (!choice.remark.empty() && reported_.insert(label).second) progress_.say(choice.remark);
  return choice.id;
}

std::vector<std::string> CategoryIds::by_label() const {
  std::vector<std::string> ids(matches_.size());
  for (int64_t label = 0; label < std::ssize(ids); ++label) ids[label] = choose(label).id;
  return ids;
}

}  // namespace run
