// One photo's results as one line of text, without its line end.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "detections.h"
#include "options.h"
#include "results/coco_ids.h"

namespace run {

std::string json_lines_record(const std::filesystem::path& photo, const Detections& detections);

/// An object for each detection, with commas between; nothing if there is none.
std::string coco_record(const std::filesystem::path& photo, const Detections& detections, const CocoIds& ids);

/// What every record of a format begins with.
std::string_view record_opening(Format format);

/// Whom a record is about.
struct Subject {
  std::string photo;
  std::optional<int64_t> image_id;
};

/// Nothing if `record` is not one.
std::optional<Subject> subject_of(std::string_view record, Format format);

}  // namespace run
