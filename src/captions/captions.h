// Text as pixels, for the overlays of boxwright-run and of the Python tools. The font, Noto Sans, is built in.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace boxwright::captions {

/// How much of each pixel is inked, from 0 to 255, row by row.
struct Lettering {
  int height = 0;
  int width = 0;
  std::vector<uint8_t> ink;
};

/// One line with a narrow margin, at `size` pixels to the em, and cut off at `max_width`. A character that the font
/// lacks is an empty box. Throws std::invalid_argument if `text` is not UTF-8.
Lettering render(std::string_view text, int size, int max_width);

}  // namespace boxwright::captions
