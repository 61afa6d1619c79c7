#pragma once

#include <string>
#include <string_view>

#include "records/detections.h"

namespace boxwright::records {

constexpr std::string_view kRecordOpening = R"({"file":)";

/// A photo's results as a line of JSON, without its line end. `more_fields` follow the name, each after a comma.
std::string json_lines_record(std::string_view name, const Detections& detections, std::string_view more_fields = "");

/// As an object in COCO's compressed form.
std::string run_length_encoded(const Mask& mask);

}  // namespace boxwright::records
