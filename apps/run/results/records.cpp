#include "results/records.h"

#include "records/elements.h"
#include "records/json_text.h"

namespace run {
std::string_view record_opening(Format format) { return is_coco(format) ? R"({"file_name":)" : kRecordOpening; }

std::set<std::string> record_fields(Format format, const Roles& roles) {
  if (!is_coco(format)) {
    std::set<std::string> fields{"file"};
    for (const boxwright::Port& output : roles.outputs) fields.insert(output.name);
    if (roles.has_names()) fields.insert("names");
    return fields;
  }
  std::set<std::string> fields{"file_name", "image_id", "category_id", "score"};
  if (format == Format::coco) fields.insert("bbox");
  if (roles.masks) fields.insert("segmentation");
  if (roles.keypoints) fields.insert("keypoints");
  return fields;
}

std::string coco_record(Format format, const std::filesystem::path& photo, const std::string& image_id,
                        const Detections& detections, CategoryIds& categories) {
  const std::string opening =
      std::string(record_opening(format)) + json_string(photo.native()) + R"(,"image_id":)" + image_id;
  return comma_separated(detections.rows, [&](int64_t row) {
    std::string text = opening + R"(,"category_id":)" + categories.of(detections.label(row));
    // pycocotools takes a result's area from its box if it has one, even when it scores masks.
    if (format != Format::coco_segm) {
      const auto [left, top, right, bottom] = detections.box(row);
      text += R"(,"bbox":)" + json_list(std::array{left, top, right - left, bottom - top}, json_number);
    }
    text += R"(,"score":)" + json_number(detections.score(row));
    if (detections.roles.masks) text += R"(,"segmentation":)" + run_length_encoded(detections.mask(row));
    if (detections.roles.keypoints) {
      const boxwright::Tensor& points = detections.results[*detections.roles.keypoints];
      std::vector<double> numbers(element_count(points, 1));
      for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = element(points, row * std::ssize(numbers) + i);
      text += R"(,"keypoints":)" + json_list(numbers, json_number);
    }
    return text + "}";
  });
}

}  // namespace run
