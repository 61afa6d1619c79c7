#include "coco/image_ids.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "photos/names.h"
#include "records/json_text.h"

namespace run {
namespace {

namespace fs = std::filesystem;

std::optional<int64_t> number_in(const std::string& stem) {
  int64_t number = 0;
  const auto [end, failure] = std::from_chars(stem.data(), stem.data() + stem.size(), number);
  return failure == std::errc() && end == stem.data() + stem.size() && number >= 0 ? std::optional(number)
                                                                                   : std::nullopt;
}

/// Annotations that were made on Windows have backslashes.
std::string comparable_name(std::string_view name) {
  std::string slashed(trimmed(name));
  std::ranges::replace(slashed, '\\', '/');
  return as_ending(slashed);
}

}  // namespace

ImageIds::ImageIds(const std::optional<Annotations>& annotations, const std::vector<Photo>& photos)
    : is_annotated_(annotations.has_value()) {
  if (!annotations) {
    number(photos);
    return;
  }
  for (const Annotations::Entry& image : annotations->images) {
    by_name_[comparable_name(image.name)].insert(image.id);
    by_lower_case_name_[lower_case(comparable_name(image.name))].insert(image.id);
  }
  // An entry goes to the first photo that it names; to one that differs from it in case only if there is no other.
  std::map<std::string, std::string> nearly_named;
  for (const Photo& photo : photos) {
    const Match found = match(photo.path);
    if (found.ids.size() == 1) (found.is_exact ? owners_ : nearly_named).emplace(*found.ids.begin(), photo.identity);
  }
  owners_.merge(nearly_named);
}

void ImageIds::number(const std::vector<Photo>& photos) {
  std::vector<const Photo*> readable;
  std::set<int64_t> numbers;
  for (const Photo& photo : photos) {
    if (photo.is_of_unread_format) continue;
    readable.push_back(&photo);
    if (const auto number = number_in(photo.path.stem())) numbers.insert(*number);
  }
  int64_t place = 0;
  for (const Photo* photo : readable) {
    const int64_t id = numbers.size() == readable.size() ? number_in(photo->path.stem()).value() : ++place;
    by_name_[photo->identity] = {std::to_string(id)};
  }
}

// An annotation's name is relative to some folder, so it is matched with the longest ending of the photo's path.
ImageIds::Match ImageIds::match(const fs::path& path) const {
  for (const std::string& ending : is_annotated_ ? endings_of(path) : std::vector{identity_of(path)}) {
    const std::string name = is_annotated_ ? comparable_name(ending) : ending;
    if (const auto found = by_name_.find(name); found != by_name_.end()) return {found->second, true};
    const auto found = by_lower_case_name_.find(lower_case(name));
    if (found != by_lower_case_name_.end()) return {found->second, false};
  }
  return {};
}

std::string ImageIds::of(const Photo& photo) const {
  const std::set<std::string> ids = candidates(photo.path);
  if (ids.empty())
    throw std::runtime_error("the annotations list no image of this name" + advice_on_accents(photo.path.filename()));
  if (ids.size() > 1) {
    throw std::runtime_error("the annotations list several images of this name: " +
                             comma_separated(ids, std::identity()));
  }
  const std::string& id = *ids.begin();
  if (const auto owner = owners_.find(id); owner != owners_.end() && owner->second != photo.identity) {
    throw std::runtime_error("its image_id, " + id + ", is another photo's: " + owner->second);
  }
  return id;
}

}  // namespace run
