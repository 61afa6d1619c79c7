#pragma once

#include <cstdint>
#include <vector>

namespace boxwright::photos {

/// Rows of red, green and blue bytes, which something else owns.
struct ImageView {
  const uint8_t* at(int64_t y, int64_t x) const { return pixels + (y * width + x) * 3; }

  int64_t height = 0;
  int64_t width = 0;
  const uint8_t* pixels = nullptr;
};

/// Rows of red, green and blue bytes.
struct Image {
  Image() = default;
  Image(int64_t height, int64_t width) : height(height), width(width), pixels(height * width * 3) {}

  uint8_t* at(int64_t y, int64_t x) { return pixels.data() + (y * width + x) * 3; }
  const uint8_t* at(int64_t y, int64_t x) const { return pixels.data() + (y * width + x) * 3; }
  operator ImageView() const { return {height, width, pixels.data()}; }

  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> pixels;
};

}  // namespace boxwright::photos
