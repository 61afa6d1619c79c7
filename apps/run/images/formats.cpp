#include "images/formats.h"

#include <algorithm>
#include <array>
#include <string>

namespace run {
namespace {

using namespace std::string_view_literals;
using Bytes = std::string_view;

bool has_at(Bytes start, size_t offset, std::initializer_list<Bytes> choices) {
  start.remove_prefix(std::min(offset, start.size()));
  return std::ranges::any_of(choices, [&](Bytes choice) { return start.starts_with(choice); });
}

constexpr std::array kImageFormats{
    ImageFormat{"JPEG", ".jpg .jpeg ", [](Bytes s) { return s.starts_with("\xff\xd8\xff"); }, true},
    ImageFormat{"PNG", ".png ", [](Bytes s) { return s.starts_with("\x89PNG\r\n\x1a\n"); }, true},
    ImageFormat{"WebP", ".webp ", [](Bytes s) { return s.starts_with("RIFF") && has_at(s, 8, {"WEBP"}); }},
    ImageFormat{"HEIC", ".heic .heif .hif ",
                [](Bytes s) {
                  return has_at(s, 4, {"ftyphei", "ftyphev", "ftypmif1", "ftypmsf1"});
                }},
    ImageFormat{"AVIF", ".avif ",
                [](Bytes s) {
                  return has_at(s, 4, {"ftypavif", "ftypavis"});
                }},
    ImageFormat{"camera raw", ".arw .cr2 .cr3 .dng .nef .nrw .orf .pef .raf .rw2 .srw ",
                [](Bytes s) {
                  return has_at(s, 0, {"FUJIFILMCCD", "IIRO\b", "IIU\0"sv}) || has_at(s, 4, {"ftypcrx"});
                }},
    ImageFormat{"TIFF", ".tif .tiff ",
                [](Bytes s) {
                  return has_at(s, 0, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv});
                }},
    ImageFormat{"BMP", ".bmp .dib ", [](Bytes s) { return s.starts_with("BM") && has_at(s, 15, {"\0\0\0"sv}); }},
    ImageFormat{"GIF", ".gif ",
                [](Bytes s) {
                  return has_at(s, 0, {"GIF87a", "GIF89a"});
                }},
    ImageFormat{"JPEG XL", ".jxl ", [](Bytes s) { return s.starts_with("\0\0\0\fJXL "sv); }},
    ImageFormat{"JPEG 2000", ".jp2 .j2k .jpx ", [](Bytes s) { return s.starts_with("\0\0\0\fjP  "sv); }},
    ImageFormat{"Netpbm", ".pbm .pgm .ppm .pnm ",
                [](Bytes s) {
                  return has_at(s, 0, {"P5\n", "P6\n"});
                }},
    ImageFormat{"OpenEXR", ".exr ", [](Bytes s) { return s.starts_with("v/1\1"); }},
    ImageFormat{"Photoshop", ".psd ", [](Bytes s) { return s.starts_with("8BPS\0"sv); }},
    ImageFormat{"QOI", ".qoi ", [](Bytes s) { return s.starts_with("qoif\0"sv); }},
    ImageFormat{"TGA", ".tga ", [](Bytes) { return false; }},
};

template <class Test>
const ImageFormat* first_format(const Test& test) {
  const auto found = std::ranges::find_if(kImageFormats, test);
  return found == kImageFormats.end() ? nullptr : &*found;
}

}  // namespace

const ImageFormat* format_by_contents(std::string_view start) {
  return first_format([&](const ImageFormat& format) { return format.begins(start); });
}

const ImageFormat* format_by_extension(std::string_view lower_case_extension) {
  if (lower_case_extension.empty()) return nullptr;
  const std::string entry = std::string(lower_case_extension) + " ";
  return first_format([&](const ImageFormat& format) { return format.extensions.find(entry) != Bytes::npos; });
}

}  // namespace run
