#include "results/coco_ids.h"

#include <cerrno>
#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

namespace run {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

std::optional<int64_t> number_in(const std::string& stem) {
  int64_t number = 0;
  const auto [end, failure] = std::from_chars(stem.data(), stem.data() + stem.size(), number);
  return failure == std::errc() && end == stem.data() + stem.size() && number >= 0 ? std::optional(number)
                                                                                   : std::nullopt;
}

std::map<std::string, int64_t> ids_by(const Json& items, const char* key) {
  std::map<std::string, int64_t> ids;
  for (const Json& item : items) ids[item.at(key).get<std::string>()] = item.at("id").get<int64_t>();
  return ids;
}

}  // namespace

CocoIds::CocoIds(const std::vector<Photo>& photos, const fs::path& annotations, const boxwright::Model& model) {
  if (!annotations.empty()) {
    read_annotations(photos, annotations, model);
    return;
  }
  std::set<int64_t> numbers;
  for (const Photo& photo : photos) {
    if (const auto number = number_in(photo.path.stem())) numbers.insert(*number);
  }
  for (int64_t place = 0; place < std::ssize(photos); ++place) {
    const fs::path& path = photos[place].path;
    images_[identity_of(path)] = numbers.size() == photos.size() ? number_in(path.stem()).value() : place + 1;
  }
}

void CocoIds::read_annotations(const std::vector<Photo>& photos, const fs::path& path, const boxwright::Model& model) {
  std::ifstream file(path);
  if (!file) throw std::system_error(errno, std::generic_category(), path);
  std::map<std::string, int64_t> images;
  std::map<std::string, int64_t> categories;
  try {
    // The annotations themselves are most of the file, and are not needed.
    const Json dataset = Json::parse(file, [](int depth, Json::parse_event_t event, const Json& parsed) {
      return depth != 1 || event != Json::parse_event_t::key || parsed == "images" || parsed == "categories";
    });
    images = ids_by(dataset.at("images"), "file_name");
    if (dataset.contains("categories")) categories = ids_by(dataset["categories"], "name");
  } catch (const std::exception& error) {
    throw std::runtime_error(path.native() +
                             ": expected COCO annotations, whose images have a file_name and an integer " + "id (" +
                             error.what() + ")");
  }

  // An annotation's name is relative to some folder, so it is matched with the longest ending of the photo's path.
  for (const Photo& photo : photos) {
    const std::string identity = identity_of(photo.path);
    for (size_t start = 0; !images_.contains(identity);) {
      if (const auto found = images.find(identity.substr(start)); found != images.end())
        images_[identity] = found->second;
      start = identity.find('/', start) + 1;
      if (start == 0) break;
    }
  }
  for (int64_t label = 0; const auto name = model.class_name(label); ++label) {
    if (categories.contains(*name)) categories_[label] = categories[*name];
  }
}

std::optional<int64_t> CocoIds::image(const fs::path& path) const {
  const auto found = images_.find(identity_of(path));
  return found == images_.end() ? std::nullopt : std::optional(found->second);
}

int64_t CocoIds::category(int64_t label) const { return categories_.contains(label) ? categories_.at(label) : label; }

}  // namespace run
