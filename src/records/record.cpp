#include "records/record.h"

#include "records/elements.h"
#include "records/json_text.h"

namespace boxwright::records {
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

std::string output_text(const Detections& detections, size_t index) {
  const Tensor& tensor = detections.results[index];
  if (!detections.roles.by_detection[index]) return json_array(tensor);
  return json_list(detections.rows, [&](int64_t row) {
    return index == detections.roles.masks ? run_length_encoded(detections.mask(row))
                                           : json_array(tensor, 1, row * element_count(tensor, 1));
  });
}

}  // namespace

// From the fourth run on, differences; and each number signed, five bits to a character.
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

std::string json_lines_record(std::string_view name, const Detections& detections, std::string_view more_fields) {
  const Roles& roles = detections.roles;
  std::string text = (std::string(kRecordOpening) + json_string(name)).append(more_fields);
  for (size_t index = 0; index < roles.outputs.size(); ++index) {
    text += "," + json_string(roles.outputs[index].name) + ":" + output_text(detections, index);
  }
  if (roles.has_names()) {
    text += R"(,"names":)" + json_list(detections.rows, [&](int64_t row) {
              const auto class_name = roles.class_name(detections.label(row));
              return class_name ? json_string(*class_name) : "null";
            });
  }
  return text + "}";
}

}  // namespace boxwright::records
