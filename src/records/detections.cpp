#include "records/detections.h"

#include <algorithm>

#include "records/elements.h"

namespace boxwright::records {
namespace {

using Shape = std::vector<int64_t>;

template <class T>
bool is_set(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value != 0;
  } else {
    return value > 0.5f;
  }
}

template <class T>
Mask mask_from(const T* plane, int64_t height, int64_t width) {
  Mask mask{height, width, height, 0, width, 0};
  for (int64_t y = 0; y < height; ++y) {
    const T* row = plane + y * width;
    const int64_t first = std::find_if(row, row + width, is_set<T>) - row;
    if (first == width) continue;
    int64_t end = width;
    while (!is_set(row[end - 1])) --end;
    mask = {height, width, std::min(mask.top, y), y + 1, std::min(mask.left, first), std::max(mask.right, end)};
  }
  for (int64_t y = mask.top; y < mask.bottom; ++y) {
    for (int64_t x = mask.left; x < mask.right; ++x) mask.pixels.push_back(is_set(plane[y * width + x]));
  }
  return mask;
}

}  // namespace

Roles::Roles(std::vector<Port> given, std::vector<std::string> names)
    : outputs(std::move(given)), class_names(std::move(names)), by_detection(outputs.size()) {
  const std::vector<Port>& ports = outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].name == "scores" && ports[i].shape.size() == 1) scores = i;
  }
  for (size_t i = 0; i < ports.size() && scores; ++i) {
    const Shape& shape = ports[i].shape;
    by_detection[i] = !shape.empty() && shape[0] == ports[*scores].shape[0];
    if (!by_detection[i]) continue;
    // Sizes that the model takes from its input, or works out, are known only in a call.
    const auto may_be = [&](size_t axis, int64_t size) { return shape[axis] == size || shape[axis] < 0; };
    const std::string& name = ports[i].name;
    if (name == "boxes" && shape.size() == 2 && may_be(1, 4)) boxes = i;
    if (name == "labels" && shape.size() == 1 && ports[i].dtype <= BOXWRIGHT_INT64) labels = i;
    if (name == "masks" && (shape.size() == 3 || (shape.size() == 4 && shape[1] == 1))) masks = i;
    if (name == "keypoints" && shape.size() == 3 && shape[2] == 3) keypoints = i;
  }
}

std::optional<std::string> Roles::class_name(int64_t label) const {
  return label >= 0 && label < std::ssize(class_names) ? std::optional(class_names[label]) : std::nullopt;
}

Detections::Detections(const Roles& roles, std::vector<Tensor> given, std::optional<double> threshold,
                       std::shared_ptr<const void> memory)
    : roles(roles), results(std::move(given)), memory(std::move(memory)) {
  if (!roles.scores) return;
  if (roles.boxes && results[*roles.boxes].shape()[1] != 4) throw std::runtime_error("a box must have 4 numbers");
  const Tensor& scores = results[*roles.scores];
  // A score that is printed as the threshold must reach it.
  if (threshold && scores.dtype() == BOXWRIGHT_FLOAT32) threshold = static_cast<float>(*threshold);
  for (int64_t row = 0; row < scores.shape()[0]; ++row) {
    if (!threshold || element(scores, row) >= *threshold) rows.push_back(row);
  }
}

std::array<double, 4> Detections::box(int64_t row) const {
  const Tensor& boxes = results[roles.boxes.value()];
  return {element(boxes, 4 * row), element(boxes, 4 * row + 1), element(boxes, 4 * row + 2),
          element(boxes, 4 * row + 3)};
}

double Detections::score(int64_t row) const { return element(results[roles.scores.value()], row); }

int64_t Detections::label(int64_t row) const {
  return with_elements(results[roles.labels.value()],
                       [&](const auto* data) { return static_cast<int64_t>(data[row]); });
}

Mask Detections::mask(int64_t row) const {
  const Tensor& masks = results[roles.masks.value()];
  const int64_t height = masks.shape().rbegin()[1];
  const int64_t width = masks.shape().back();
  return with_elements(masks, [&](const auto* data) { return mask_from(data + row * height * width, height, width); });
}

}  // namespace boxwright::records
