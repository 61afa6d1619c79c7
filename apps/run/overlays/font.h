#pragma once

namespace run {

constexpr int kGlyphColumns = 3;
constexpr int kGlyphRows = 5;

/// Whether a dot of a character is inked. Letters are all capitals, and what the font lacks is a question mark.
bool glyph_has(char character, int row, int column);

}  // namespace run
