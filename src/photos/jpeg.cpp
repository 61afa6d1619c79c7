// jpeglib.h needs FILE to be declared, and jerror.h needs jpeglib.h.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "photos/codecs.h"

namespace boxwright::photos {
namespace {

using namespace std::string_view_literals;

constexpr int kMostScans = 500;  // Each is a pass over the whole image, and can be a few bytes long.
constexpr std::string_view kExifPrefix = "Exif\0\0"sv;
constexpr std::string_view kXmpPrefix = "http://ns.adobe.com/xap/1.0/\0"sv;

[[noreturn]] void throw_error(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  codec->err->format_message(codec, message.data());
  throw std::runtime_error(std::string("the JPEG cannot be decoded: ") + message.data());
}

struct MissingPixels : std::runtime_error {
  explicit MissingPixels(const std::string& cause) : std::runtime_error("the JPEG is " + cause) {}
};

/// Cameras write small faults that every viewer passes over. But after these, libjpeg would make pixels up.
void on_warning(j_common_ptr codec, int level) {
  if (level >= 0) return;
  switch (codec->err->msg_code) {
    case JWRN_JPEG_EOF:
    case JWRN_HIT_MARKER:
      throw MissingPixels("truncated");
    case JWRN_MUST_RESYNC:
    case JWRN_HUFF_BAD_CODE:
      throw MissingPixels("truncated or damaged");
    default:
      return;
  }
}

/// A file that is cut between two scans and given an end marker draws no warning: it lacks detail, or a colour.
bool has_every_scan(const jpeg_decompress_struct& codec) {
  for (int component = 0; component < codec.num_components; ++component) {
    if (!codec.comp_info[component].quant_table) return false;  // Its first scan sets it.
    const auto is_unfinished = [](int bits_to_come) { return bits_to_come != 0; };
    if (codec.progressive_mode && std::ranges::any_of(codec.coef_bits[component], is_unfinished)) return false;
  }
  return true;
}

/// The zeros that fill the rest of an unfinished download decode as pixels, but lead to no end marker.
void find_end_marker(jpeg_decompress_struct& codec) {
  try {
    jpeg_finish_decompress(&codec);
  } catch (const MissingPixels&) {
    throw;
  } catch (const std::runtime_error&) {
    // The pixels are whole, and what follows them does not matter.
  }
}

void on_progress(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMostScans) {
    throw std::runtime_error("the JPEG has more than " + std::to_string(kMostScans) + " scans");
  }
}

/// JPEG stores each ink inverted, as Photoshop does.
void inks_to_rgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
  for (size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    for (int channel = 0; channel < 3; ++channel)
      *rgb++ = light_under(255 - inks[pixel + channel], 255 - inks[pixel + 3]);
  }
}

}  // namespace

StoredImage read_jpeg(std::FILE* file, const PixelLimit& limit) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = on_progress};
  jpeg_decompress_struct codec{.err = jpeg_std_error(&errors)};
  errors.error_exit = throw_error;
  errors.emit_message = on_warning;
  jpeg_create_decompress(&codec);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> cleanup(&codec, jpeg_destroy_decompress);
  codec.progress = &progress;
  jpeg_stdio_src(&codec, file);
  jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&codec, TRUE);
  limit.admit(codec.image_height, codec.image_width);

  StoredImage stored;
  for (jpeg_saved_marker_ptr marker = codec.marker_list; marker; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kExifPrefix)) stored.exif += data.substr(kExifPrefix.size());
    if (data.starts_with(kXmpPrefix)) stored.xmp = data;
  }

  const bool has_inks = codec.num_components == 4;
  codec.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&codec);
  if (!has_every_scan(codec)) throw MissingPixels("truncated");
  stored.image = Image(codec.output_height, codec.output_width);
  std::vector<uint8_t> inks(has_inks ? 4 * stored.image.width : 0);
  for (int64_t y = 0; y < stored.image.height; ++y) {
    JSAMPROW row = has_inks ? inks.data() : stored.image.at(y, 0);
    jpeg_read_scanlines(&codec, &row, 1);
    inks_to_rgb(inks, stored.image.at(y, 0));
  }
  find_end_marker(codec);
  return stored;
}

}  // namespace boxwright::photos
