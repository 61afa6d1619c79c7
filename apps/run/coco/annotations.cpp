#include "coco/annotations.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "libraries.h"
#include "photos/names.h"
#include "results/json_reader.h"

namespace run {
namespace {

/// Empty unless it is a whole number or a string.
std::string id_text(const Json& id) {
  std::string text = compact_text(id);
  return id.is_string() || text.find_first_not_of("-0123456789") == std::string::npos ? text : "";
}

/// "42" without its quotes; any other text, such as "042", is left alone.
std::string unquoted_number(const std::string& id) {
  if (!id.starts_with('"')) return id;
  const std::string_view digits = trimmed(std::string_view(id).substr(1, id.size() - 2));
  int64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return std::to_string(number) == digits ? std::string(digits) : id;
}

std::vector<Annotations::Entry> entries_of(const Json& dataset, const std::string& list, const std::string& key) {
  if (!dataset.contains(list) || !dataset[list].is_array()) throw std::runtime_error("it has no list of " + list);
  std::vector<Annotations::Entry> entries;
  for (const Json& item : dataset[list]) {
    const auto refuse = [&](const std::string& what) {
      throw std::runtime_error((list + "[" + std::to_string(entries.size()) + "] has no ").append(what));
    };
    if (!item.contains(key) || !(item[key].is_string() || item[key].is_number_integer())) refuse(key);
    const std::string id = item.contains("id") ? id_text(item["id"]) : "";
    if (id.empty()) refuse("id that is a whole number or a string");
    entries.push_back({item[key].is_string() ? string_of(item[key]) : item[key].dump(), id});
  }
  return entries;
}

/// Whether any id changed. Where some are names, the others are names too.
bool unquote_numbers(std::vector<Annotations::Entry>& entries) {
  const auto is_name = [](const Annotations::Entry& entry) { return unquoted_number(entry.id).starts_with('"'); };
  if (std::ranges::any_of(entries, is_name)) return false;
  bool changed = false;
  for (Annotations::Entry& entry : entries) {
    changed |= entry.id.starts_with('"');
    entry.id = unquoted_number(entry.id);
  }
  return changed;
}

}  // namespace

Annotations read_annotations(const std::filesystem::path& path) {
  Annotations annotations;
  try {
    // The annotations themselves are most of the file, and are not needed.
    const Json dataset = parse_json_file(path, {"images", "categories"});
    annotations.images = entries_of(dataset, "images", "file_name");
    if (dataset.contains("categories") && !dataset["categories"].is_null()) {
      annotations.categories = entries_of(dataset, "categories", "name");
    }
  } catch (const std::system_error&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path.native() + ": expected COCO annotations: " + error.what());
  }
  for (auto* entries : {&annotations.images, &annotations.categories}) {
    annotations.has_quoted_numbers |= unquote_numbers(*entries);
  }
  return annotations;
}

}  // namespace run
