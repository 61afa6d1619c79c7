#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "boxwright/boxwright.hpp"
#include "images/image.h"

namespace run {

/// A photo as the model's inputs.
struct Feed {
  std::vector<boxwright::Tensor> inputs;
  std::vector<std::shared_ptr<const void>> memory;
};

/// Knows how a model takes a photo: its dtype, the order and range of its channels, and any resizing.
class Feeder {
 public:
  /// Throws if the model takes something other than one image, and perhaps its height and width.
  explicit Feeder(const boxwright::Model& model);

  Feed operator()(const Image& photo) const;

 private:
  void add_pixels(Feed& feed, const boxwright::Port& port, const Image& image) const;

  std::vector<boxwright::Port> ports_;
  bool blue_first_;
  double full_scale_;
  double shorter_side_;  // Zero if the model takes the photo as it is.
  double longest_side_;
};

}  // namespace run
