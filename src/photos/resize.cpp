#include "photos/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace boxwright::photos {
namespace {

constexpr int kFractionBits = 22;

/// The input lines under one output line, with weights in fixed point.
struct Window {
  int64_t first = 0;
  std::vector<int32_t> weights;

  uint8_t apply(const uint8_t* line_zero, int64_t stride) const {
    int32_t sum = 1 << (kFractionBits - 1);
    for (int64_t i = 0; i < std::ssize(weights); ++i) sum += line_zero[(first + i) * stride] * weights[i];
    return std::min(sum >> kFractionBits, 255);
  }
};

/// A triangle, which is widened when shrinking so that every pixel counts.
std::vector<Window> windows(int64_t from, int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(step, 1.0);
  std::vector<Window> all(to);
  for (int64_t line = 0; line < to; ++line) {
    const double centre = (static_cast<double>(line) + 0.5) * step;
    const auto edge = [&](double at) { return std::clamp<int64_t>(std::llround(at), 0, from); };
    all[line].first = edge(centre - radius);
    std::vector<double> heights;
    for (int64_t source = all[line].first; source < edge(centre + radius); ++source) {
      heights.push_back(std::max(0.0, 1 - std::abs(static_cast<double>(source) - centre + 0.5) / radius));
    }
    const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
    for (const double height : heights) all[line].weights.push_back(std::lround(height / total * (1 << kFractionBits)));
  }
  return all;
}

}  // namespace

Image resized(ImageView image, int64_t height, int64_t width) {
  Image stretched(image.height, width);
  const std::vector<Window> columns = windows(image.width, width);
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t i = 0; i < 3 * width; ++i) stretched.at(y, 0)[i] = columns[i / 3].apply(image.at(y, 0) + i % 3, 3);
  }
  Image result(height, width);
  const std::vector<Window> rows = windows(image.height, height);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t i = 0; i < 3 * width; ++i) result.at(y, 0)[i] = rows[y].apply(stretched.at(0, 0) + i, 3 * width);
  }
  return result;
}

}  // namespace boxwright::photos
