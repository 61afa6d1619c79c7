#include "overlays/font.h"

#include <array>
#include <cctype>
#include <string_view>

namespace run {

bool glyph_has(char character, int row, int column) {
  constexpr std::string_view kCharacters = "?0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ .-_/";
  // One octal digit for each row, from the top.
  constexpr std::array<int, kCharacters.size()> kGlyphs{
      061202, 075557, 026227, 071747, 071317, 055711, 074717, 074757, 071122, 075757, 075717, 025755, 065656, 034443,
      065556, 074647, 074644, 034553, 055755, 072227, 011152, 055655, 044447, 057755, 065555, 025552, 065644, 025563,
      065655, 034216, 072222, 055557, 055552, 055775, 055255, 055222, 071247, 000000, 000002, 000700, 000007, 011244};
  const size_t index = kCharacters.find(static_cast<char>(std::toupper(static_cast<unsigned char>(character))));
  const int dot = (kGlyphRows - row) * kGlyphColumns - 1 - column;
  return (kGlyphs[index == std::string_view::npos ? 0 : index] >> dot & 1) != 0;
}

}  // namespace run
