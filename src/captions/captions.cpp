#include "captions/captions.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#define STBTT_STATIC
#define STB_TRUETYPE_IMPLEMENTATION
#include <stb_truetype.h>

// The assembler copies the font's file into the program.
asm(".pushsection .rodata\n"
    "boxwright_font_file: .incbin \"" BOXWRIGHT_FONT
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const unsigned char boxwright_font_file[];

namespace boxwright::captions {
namespace {

// In ems. A line is this tall unless its accents need more.
constexpr float kAscent = 0.8f;
constexpr float kDescent = 0.25f;
constexpr float kMargin = 0.07f;
constexpr float kAccentGap = 0.07f;

/// In ems, with y pointing down from the baseline.
struct Extent {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
};

struct Glyph {
  int index = 0;
  float advance = 0;
  Extent ink;  // From its origin, which is at (x, y).
  float x = 0;
  float y = 0;
};

const stbtt_fontinfo* font() {
  static const stbtt_fontinfo kFont = [] {
    stbtt_fontinfo info{};
    if (!stbtt_InitFont(&info, boxwright_font_file, 0)) throw std::logic_error("the built-in font is not TrueType");
    return info;
  }();
  return &kFont;
}

Glyph glyph_for(int32_t character) {
  const int index = stbtt_FindGlyphIndex(font(), character);
  int advance = 0;
  int left = 0;
  int low = 0;
  int right = 0;
  int high = 0;
  stbtt_GetGlyphHMetrics(font(), index, &advance, nullptr);
  stbtt_GetGlyphBox(font(), index, &left, &low, &right, &high);
  const float unit = stbtt_ScaleForMappingEmToPixels(font(), 1);
  return {index, advance * unit, {left * unit, -high * unit, right * unit, -low * unit}};
}

/// In Unicode's form NFC, which joins a letter and its accents into one character wherever there is one.
std::vector<int32_t> composed(std::string_view text) {
  constexpr auto kOptions =
      static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE | UTF8PROC_STRIPCC | UTF8PROC_IGNORE);
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const auto count = utf8proc_decompose(bytes, std::ssize(text), nullptr, 0, kOptions);
  if (count < 0) throw std::invalid_argument(utf8proc_errmsg(count));
  std::vector<int32_t> characters(count);
  utf8proc_decompose(bytes, std::ssize(text), characters.data(), count, kOptions);
  characters.resize(utf8proc_normalize_utf32(characters.data(), count, kOptions));
  return characters;
}

/// Puts an accent that NFC left separate, as in Yoruba or stressed Russian, clear of its letter and of earlier accents.
/// stb_truetype does not read the font's own places for them, so this goes by Unicode's combining class.
void attach(Glyph& accent, int combining_class, Extent& letter) {
  const bool is_above = combining_class == 230 || combining_class == 234;
  const bool is_below = combining_class == 220 || combining_class == 233 || combining_class == 240;
  const bool is_at_the_right = combining_class == 216 || (combining_class >= 232 && combining_class <= 234);
  if (!is_at_the_right) accent.x = (letter.left + letter.right - accent.ink.left - accent.ink.right) / 2;
  if (is_above) {
    accent.y = letter.top - kAccentGap - accent.ink.bottom;
    letter.top = accent.y + accent.ink.top;
  } else if (is_below) {
    accent.y = letter.bottom + kAccentGap - accent.ink.top;
    letter.bottom = accent.y + accent.ink.bottom;
  }
}

std::vector<Glyph> laid_out(std::string_view text, float max_width) {
  constexpr float kHighestStack = 2;  // Accents can be piled up without end.
  std::vector<Glyph> glyphs;
  Extent letter;
  float pen = 0;
  for (const int32_t character : composed(text)) {
    Glyph glyph = glyph_for(character);
    glyph.x = pen;
    const utf8proc_property_t* property = utf8proc_get_property(character);
    if (property->category == UTF8PROC_CATEGORY_MN && glyph.index != 0 && !glyphs.empty()) {
      if (letter.bottom - letter.top > kHighestStack) continue;
      attach(glyph, property->combining_class, letter);
    } else {
      if (pen > max_width) break;
      letter = {pen + glyph.ink.left, glyph.ink.top, pen + glyph.ink.right, glyph.ink.bottom};
      pen += glyph.advance;
    }
    glyphs.push_back(glyph);
  }
  return glyphs;
}

Extent extent_of(const std::vector<Glyph>& glyphs) {
  Extent line{.top = -kAscent, .bottom = kDescent};
  for (const Glyph& glyph : glyphs) {
    line.left = std::min(line.left, glyph.x + glyph.ink.left);
    line.top = std::min(line.top, glyph.y + glyph.ink.top);
    line.right = std::max(line.right, glyph.x + std::max(glyph.ink.right, glyph.advance));
    line.bottom = std::max(line.bottom, glyph.y + glyph.ink.bottom);
  }
  return {line.left - 2 * kMargin, line.top - kMargin, line.right + 2 * kMargin, line.bottom + kMargin};
}

/// Inks a glyph whose origin is at the pixel (x, y).
void stamp(Lettering& lettering, int index, float scale, float x, float y) {
  const int column = static_cast<int>(std::floor(x));
  const int row = static_cast<int>(std::floor(y));
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
  stbtt_GetGlyphBitmapBoxSubpixel(font(), index, scale, scale, x - column, y - row, &left, &top, &right, &bottom);
  const int width = right - left;
  const int height = bottom - top;
  std::vector<uint8_t> ink(static_cast<size_t>(width) * height);
  stbtt_MakeGlyphBitmapSubpixel(font(), ink.data(), width, height, width, scale, scale, x - column, y - row, index);
  top += row;
  left += column;
  for (int64_t i = std::max(top, 0); i < std::min(top + height, lettering.height); ++i) {
    for (int64_t j = std::max(left, 0); j < std::min(left + width, lettering.width); ++j) {
      uint8_t& pixel = lettering.ink[i * lettering.width + j];
      pixel = std::max(pixel, ink[(i - top) * width + j - left]);
    }
  }
}

}  // namespace

Lettering render(std::string_view text, int size, int max_width) {
  if (size < 1 || max_width < 0) throw std::invalid_argument("a caption's size and width must be positive");
  const auto em = static_cast<float>(size);
  const std::vector<Glyph> glyphs = laid_out(text, max_width / em);
  const Extent line = extent_of(glyphs);
  const auto pixels = [&](float ems) { return static_cast<int>(std::ceil(ems * em)); };
  const int baseline = pixels(-line.top);  // On a pixel's edge, which keeps the letters sharp.
  Lettering lettering{baseline + pixels(line.bottom), std::min(pixels(line.right - line.left), max_width)};
  lettering.ink.resize(static_cast<size_t>(lettering.height) * lettering.width);
  const float scale = stbtt_ScaleForMappingEmToPixels(font(), em);
  for (const Glyph& glyph : glyphs) {
    stamp(lettering, glyph.index, scale, (glyph.x - line.left) * em, baseline + glyph.y * em);
  }
  return lettering;
}

}  // namespace boxwright::captions
