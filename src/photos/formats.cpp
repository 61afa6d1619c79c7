#include "photos/formats.h"

#include <algorithm>
#include <array>
#include <string>

namespace boxwright::photos {
namespace {

using namespace std::string_view_literals;
using Bytes = std::string_view;

bool has_at(Bytes start, size_t offset, std::initializer_list<Bytes> choices) {
  start.remove_prefix(std::min(offset, start.size()));
  return std::ranges::any_of(choices, [&](Bytes choice) { return start.starts_with(choice); });
}

constexpr std::array kImageFormats{
    ImageFormat{"JPEG", ".jpg .jpeg ", [](Bytes s) { return s.starts_with("\xff\xd8\xff"); }, read_jpeg},
    ImageFormat{"PNG", ".png ", [](Bytes s) { return s.starts_with("\x89PNG\r\n\x1a\n"); }, read_png},
    ImageFormat{"WebP", ".webp ", [](Bytes s) { return s.starts_with("RIFF") && has_at(s, 8, {"WEBP"}); }, read_webp},
    ImageFormat{"HEIC", ".heic .heif .hif ",
                [](Bytes s) {
                  return has_at(s, 4, {"ftyphei", "ftyphev", "ftypmif1", "ftypmsf1"});
                },
                read_heic},
    ImageFormat{"AVIF", ".avif ",
                [](Bytes s) {
                  return has_at(s, 4, {"ftypavif", "ftypavis"});
                },
                read_avif},
    ImageFormat{"camera raw", ".arw .cr2 .cr3 .dng .nef .nrw .orf .pef .raf .rw2 .srw ",
                [](Bytes s) {
                  return has_at(s, 0, {"FUJIFILMCCD", "IIRO\b", "IIU\0"sv}) || has_at(s, 4, {"ftypcrx"});
                }},
    ImageFormat{"TIFF", ".tif .tiff ",
                [](Bytes s) {
                  return has_at(s, 0, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv});
                },
                read_tiff},
    ImageFormat{"BMP", ".bmp .dib ", [](Bytes s) { return s.starts_with("BM") && has_at(s, 15, {"\0\0\0"sv}); },
                read_bmp},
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

// TypeScript has the extensions of MPEG's transport streams too, so those are known only by their contents.
constexpr Bytes kVideoExtensions =
    ".264 .265 .3g2 .3gp .asf .avi .dav .dv .flv .h264 .h265 .hevc .ivf .m2ts .m2v .m4v .mkv .mov .mp4 .mpeg .mpg .mxf "
    ".nut .ogv .vob .webm .wmv .y4m ";

bool begins_a_video(Bytes start) {
  const auto has_packets = [&](size_t first, size_t length) {
    return has_at(start, first, {"G"}) && has_at(start, first + length, {"G"}) &&
           has_at(start, first + 2 * length, {"G"});
  };
  return (has_at(start, 4, {"ftyp"}) && !has_at(start, 8, {"M4A", "M4B", "M4P"})) ||
         (start.starts_with("RIFF") && has_at(start, 8, {"AVI "})) ||
         has_at(start, 0, {"\x1a\x45\xdf\xa3", "FLV\1", "\0\0\1\xba"sv, "YUV4MPEG2 ", "DKIF", "nut/multimedia"}) ||
         has_packets(0, 188) || has_packets(4, 192);
}

bool lists(Bytes extensions, Bytes extension) {
  return !extension.empty() && extensions.find(std::string(extension) + " ") != Bytes::npos;
}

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
  return first_format([&](const ImageFormat& format) { return lists(format.extensions, lower_case_extension); });
}

bool is_video(std::string_view start, std::string_view lower_case_extension) {
  if (lists(".mjpeg .mjpg ", lower_case_extension)) return true;  // One JPEG after another.
  return !format_by_contents(start) && (begins_a_video(start) || lists(kVideoExtensions, lower_case_extension));
}

}  // namespace boxwright::photos
