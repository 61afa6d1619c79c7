#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

namespace boxwright::photos {

constexpr int64_t kDefaultMostPixels = 128'000'000;

/// A photo that may be sound, but is over the limit. Any other fault of a photo is a plain runtime_error.
struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What a reader asks once it knows a photo's size, and before it takes memory for the pixels.
struct PixelLimit {
  void admit(int64_t height, int64_t width) const {
    if (height <= 0 || width <= 0) throw std::runtime_error("the image has no pixels");
    if (height > most / width) {
      throw TooLarge("the image is " + std::to_string(width) + "x" + std::to_string(height) +
                     ", which is over the limit of " + std::to_string(most) + " pixels");
    }
    if (on_admission) on_admission(height * width);
  }

  /// For a file or a part of one that is held whole. It is enough for four channels of 32 bits, and for metadata.
  int64_t most_bytes() const { return 16 * most + (int64_t{64} << 20); }

  int64_t most = kDefaultMostPixels;
  std::function<void(int64_t pixels)> on_admission;  // It may wait until there is memory for them.
};

}  // namespace boxwright::photos
