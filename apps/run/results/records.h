// One photo's results as one line of text, without its line end.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "coco/category_ids.h"
#include "libraries.h"
#include "options.h"
#include "records/record.h"

namespace run {

/// An object for each detection, with commas between; nothing if there is none.
std::string coco_record(Format format, const std::filesystem::path& photo, const std::string& image_id,
                        const Detections& detections, CategoryIds& categories);

/// What every record of a format begins with.
std::string_view record_opening(Format format);

/// The keys of each object in this model's records.
std::set<std::string> record_fields(Format format, const Roles& roles);

}  // namespace run
