#include "results/records.h"

#include "elements.h"
#include "results/json_text.h"

namespace run {
namespace {

/// The lengths of the runs of clear and of set pixels in turn, going down each column.
std::vector<int64_t> runs_of(const Mask& mask) {
  std::vector<int64_t> runs;
  int64_t run_start = 0;
  const auto reach = [&](int64_t position, bool is_set) {
    if (is_set == (runs.size() % 2 == 1)) return;
    runs.push_back(position - run_start);
    run_start = position;
  };
  const int64_t total = mask.height * mask.width;
  for (int64_t x = mask.left; x < mask.right; ++x) {
    for (int64_t y = mask.top; y < mask.bottom; ++y) reach(x * mask.height + y, mask.has(y, x));
    // What follows is below the rectangle, or at the top of the next column.
    const int64_t next = x * mask.height + mask.bottom;
    if (next < total) reach(next, mask.has(next % mask.height, next / mask.height));
  }
  runs.push_back(total - run_start);
  return runs;
}

/// COCO's compressed form: from the fourth run on, differences; and each number signed, five bits to a character.
std::string run_length_encoded(const Mask& mask) {
  const std::vector<int64_t> runs = runs_of(mask);
  std::string counts;
  for (size_t i = 0; i < runs.size(); ++i) {
    int64_t rest = runs[i] - (i > 2 ? runs[i - 2] : 0);
    for (; rest < -16 || rest > 15; rest >>= 5) counts += static_cast<char>('0' + 32 + (rest & 31));
    counts += static_cast<char>('0' + (rest & 31));
  }
  return R"({"size":[)" + std::to_string(mask.height) + "," + std::to_string(mask.width) + R"(],"counts":)" +
         json_string(counts) + "}";
}

std::string output_text(const Detections& detections, size_t index) {
  const boxwright::Tensor tensor = detections.results[index];
  if (!detections.roles.by_detection[index]) return json_array(tensor);
  return json_list(detections.rows, [&](int64_t row) {
    return index == detections.roles.masks ? run_length_encoded(detections.mask(row))
                                           : json_array(tensor, 1, row * element_count(tensor, 1));
  });
}

}  // namespace

std::string_view record_opening(Format format) { return is_coco(format) ? R"({"file_name":)" : R"({"file":)"; }

std::set<std::string> record_fields(Format format, const boxwright::Model& model, const Roles& roles) {
  if (!is_coco(format)) {
    std::set<std::string> fields{"file"};
    for (const boxwright::Port& output : model.outputs()) fields.insert(output.name);
    if (roles.labels && model.class_name(0)) fields.insert("names");
    return fields;
  }
  std::set<std::string> fields{"file_name", "image_id", "category_id", "score"};
  if (format == Format::coco) fields.insert("bbox");
  if (roles.masks) fields.insert("segmentation");
  if (roles.keypoints) fields.insert("keypoints");
  return fields;
}

std::string json_lines_record(const std::filesystem::path& photo, const Detections& detections) {
  const boxwright::Model& model = detections.model;
  std::string text = std::string(record_opening(Format::json_lines)) + json_string(photo.native());
  for (size_t index = 0; index < model.outputs().size(); ++index) {
    text += "," + json_string(model.outputs()[index].name) + ":" + output_text(detections, index);
  }
  if (detections.roles.labels && model.class_name(0)) {
    text += R"(,"names":)" + json_list(detections.rows, [&](int64_t row) {
              const auto name = model.class_name(detections.label(row));
              return name ? json_string(*name) : "null";
            });
  }
  return text + "}";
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
      const boxwright::Tensor points = detections.results[*detections.roles.keypoints];
      std::vector<double> numbers(element_count(points, 1));
      for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = element(points, row * std::ssize(numbers) + i);
      text += R"(,"keypoints":)" + json_list(numbers, json_number);
    }
    return text + "}";
  });
}

}  // namespace run
