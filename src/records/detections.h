#pragma once

#include <array>
#include <optional>

#include "boxwright/boxwright.hpp"

namespace boxwright::records {

/// The pixels of one mask that are set, within the smallest rectangle that holds them.
struct Mask {
  bool has(int64_t y, int64_t x) const {
    return y >= top && y < bottom && x >= left && x < right && pixels[(y - top) * (right - left) + x - left];
  }

  int64_t height = 0;
  int64_t width = 0;
  int64_t top = 0;
  int64_t bottom = 0;
  int64_t left = 0;
  int64_t right = 0;
  std::vector<uint8_t> pixels;
};

/// Which of a model's outputs mean what, by their names and shapes.
struct Roles {
  Roles(std::vector<Port> outputs, std::vector<std::string> class_names);

  bool is_detector() const { return boxes && scores && labels; }
  bool has_names() const { return labels && !class_names.empty(); }
  std::optional<std::string> class_name(int64_t label) const;

  std::vector<Port> outputs;
  std::vector<std::string> class_names;
  std::optional<size_t> scores;
  std::optional<size_t> boxes;
  std::optional<size_t> labels;
  std::optional<size_t> masks;
  std::optional<size_t> keypoints;
  std::vector<bool> by_detection;  // For each output, whether it has a row for each score.
};

/// One photo's results. `rows` are the detections that reach the threshold.
class Detections {
 public:
  Detections(const Roles& roles, std::vector<Tensor> results, std::optional<double> threshold,
             std::shared_ptr<const void> memory = nullptr);

  std::array<double, 4> box(int64_t row) const;
  double score(int64_t row) const;
  int64_t label(int64_t row) const;
  Mask mask(int64_t row) const;

  const Roles& roles;
  std::vector<Tensor> results;
  std::shared_ptr<const void> memory;  // Of the results, unless the caller keeps it.
  std::vector<int64_t> rows;
};

}  // namespace boxwright::records
