#include "overlays/drawing.h"

#include <algorithm>
#include <cstdio>

#include "captions/captions.h"
#include "records/elements.h"

namespace run {
namespace {

using Colour = std::array<uint8_t, 3>;

/// Bright hues a golden angle apart, so that near labels differ.
Colour colour_of(int64_t label) {
  constexpr double kGoldenAngle = 2.39996;
  constexpr double kThirdTurn = 2.0944;
  Colour colour{};
  for (int i = 0; i < 3; ++i)
    colour[i] = 170 + 85 * std::cos(static_cast<double>(label) * kGoldenAngle + i * kThirdTurn);
  return colour;
}

class Canvas {
 public:
  explicit Canvas(Image& image)
      : image_(image), pen_(std::max<int64_t>(std::max(image.height, image.width) / 400, 2)) {}

  void tint(const Mask& mask, Colour colour) {
    if (mask.height != image_.height || mask.width != image_.width) return;  // It has not been pasted.
    for (int64_t y = mask.top; y < mask.bottom; ++y) {
      for (int64_t x = mask.left; x < mask.right; ++x) {
        for (int i = 0; i < 3 && mask.has(y, x); ++i) image_.at(y, x)[i] = (3 * image_.at(y, x)[i] + 2 * colour[i]) / 5;
      }
    }
  }

  void frame(const std::array<double, 4>& box, const std::string& caption, Colour colour) {
    const int64_t left = pixel(box[0], image_.width);
    const int64_t top = pixel(box[1], image_.height);
    const int64_t width = pixel(box[2], image_.width) - left;
    const int64_t height = pixel(box[3], image_.height) - top;
    fill(top, left, pen_, width, colour);
    fill(top + height - pen_, left, pen_, width, colour);
    fill(top, left, height, pen_, colour);
    fill(top, left + width - pen_, height, pen_, colour);
    write(caption, top, left, colour);
  }

  void dot(double x, double y, Colour colour) {
    fill(pixel(y, image_.height) - pen_, pixel(x, image_.width) - pen_, 2 * pen_, 2 * pen_, colour);
  }

 private:
  static int64_t pixel(double at, int64_t size) { return at > 0 ? std::llround(std::min<double>(at, size)) : 0; }

  void fill(int64_t top, int64_t left, int64_t height, int64_t width, Colour colour) {
    for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + height, image_.height); ++y) {
      for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + width, image_.width); ++x) {
        std::ranges::copy(colour, image_.at(y, x));
      }
    }
  }

  /// In black, on a plate that stands on the line `bottom`, moved to stay in the image.
  void write(const std::string& text, int64_t bottom, int64_t left, Colour plate) {
    constexpr int kPensToTheEm = 7;
    const auto [height, width, ink] = boxwright::captions::render(text, kPensToTheEm * pen_, image_.width);
    const int64_t top = std::max<int64_t>(bottom - height, 0);
    left = std::min(left, image_.width - width);
    for (int64_t y = 0; y < std::min<int64_t>(height, image_.height - top); ++y) {
      for (int64_t x = 0; x < width; ++x) {
        for (int i = 0; i < 3; ++i) image_.at(top + y, left + x)[i] = plate[i] * (255 - ink[y * width + x]) / 255;
      }
    }
  }

  Image& image_;
  int64_t pen_;
};

std::string caption_of(const Detections& detections, int64_t row) {
  std::array<char, 32> score{};
  std::snprintf(score.data(), score.size(), " %.2f", detections.score(row));
  const int64_t label = detections.label(row);
  return detections.roles.class_name(label).value_or(std::to_string(label)) + score.data();
}

}  // namespace

void draw_detections(Image& photo, const Detections& detections) {
  Canvas canvas(photo);
  const std::vector<int64_t> worst_first(detections.rows.rbegin(), detections.rows.rend());
  if (detections.roles.masks) {
    for (const int64_t row : worst_first) canvas.tint(detections.mask(row), colour_of(detections.label(row)));
  }
  for (const int64_t row : worst_first) {
    const Colour colour = colour_of(detections.label(row));
    canvas.frame(detections.box(row), caption_of(detections, row), colour);
    if (!detections.roles.keypoints) continue;
    const boxwright::Tensor& points = detections.results[*detections.roles.keypoints];
    const int64_t numbers = element_count(points, 1);
    for (int64_t at = row * numbers; at < (row + 1) * numbers; at += 3) {
      canvas.dot(element(points, at), element(points, at + 1), colour);
    }
  }
}

}  // namespace run
