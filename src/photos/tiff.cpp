// libtiff decodes the samples, and they become colours here. Its own conversion multiplies by alpha, and rounds inks
// and 16 bits in other ways than Pillow does.
#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "photos/codecs.h"
#include "photos/tiff_file.h"

namespace boxwright::photos {
namespace {

[[noreturn]] void tiff_is_unread(const std::string& kind) {
  throw std::runtime_error("the TIFF has " + kind +
                           ", which cannot be read; convert it to 8 or 16 bits of grey or RGB");
}

/// What the samples of a pixel mean.
class TiffColours {
 public:
  TiffColours(const TiffFile& tiff, uint16_t photometric)
      : bits_(tiff.field<uint16_t>(TIFFTAG_BITSPERSAMPLE).value_or(1)), photometric_(photometric) {
    if (tiff.field<uint16_t>(TIFFTAG_SAMPLEFORMAT).value_or(SAMPLEFORMAT_UINT) != SAMPLEFORMAT_UINT) {
      tiff_is_unread("signed or floating-point samples");  // Nothing says which of their values is white.
    }
    if (bits_ > 16 || (photometric == PHOTOMETRIC_PALETTE && bits_ > 8)) {
      tiff_is_unread("samples of " + std::to_string(bits_) + " bits");
    }
    const bool has_inks = photometric == PHOTOMETRIC_SEPARATED;
    if (photometric > PHOTOMETRIC_PALETTE && !has_inks) tiff_is_unread("colour space " + std::to_string(photometric));
    colours_ = has_inks ? 4 : photometric == PHOTOMETRIC_RGB ? 3 : 1;
    uint16_t extras = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    is_premultiplied_ = photometric <= PHOTOMETRIC_RGB && extras > 0 && kinds[0] == EXTRASAMPLE_ASSOCALPHA;
    if (tiff.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL).value_or(1) < channels()) tiff_is_unread("too few channels");
    if (photometric == PHOTOMETRIC_PALETTE) {
      TiffFile::check_decoding(TIFFGetField(tiff.get(), TIFFTAG_COLORMAP, &palette_[0], &palette_[1], &palette_[2]));
    }
  }

  /// How many of a pixel's samples count.
  int channels() const { return colours_ + is_premultiplied_; }

  /// A sample of a row as a byte, or as a place in the palette.
  uint8_t level(const uint8_t* row, int64_t index) const {
    if (bits_ == 8) return row[index];
    uint16_t value = 0;
    if (bits_ == 16) {
      std::memcpy(&value, row + 2 * index, 2);
    } else {
      for (int64_t bit = index * bits_; bit < (index + 1) * bits_; ++bit) {
        value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
      }
    }
    if (bits_ > 8) return value >> (bits_ - 8);
    return photometric_ == PHOTOMETRIC_PALETTE ? value : value * 255 / ((1 << bits_) - 1);
  }

  void to_rgb(const uint8_t* levels, uint8_t* rgb) const {
    for (int channel = 0; channel < 3; ++channel) {
      int level = levels[colours_ == 1 ? 0 : channel];
      if (is_premultiplied_) level = levels[colours_] == 0 ? 0 : std::min(level * 255 / levels[colours_], 255);
      rgb[channel] = photometric_ == PHOTOMETRIC_MINISWHITE  ? 255 - level
                     : photometric_ == PHOTOMETRIC_PALETTE   ? palette_[channel][level] >> 8
                     : photometric_ == PHOTOMETRIC_SEPARATED ? light_under(level, levels[3])
                                                             : level;
    }
  }

 private:
  int bits_;
  uint16_t photometric_;
  int colours_ = 0;
  bool is_premultiplied_ = false;
  std::array<const uint16_t*, 3> palette_{};
};

/// A strip is read as a tile that is as wide as the image.
void read_tiff_samples(const TiffFile& file, const TiffColours& colours, Image& image) {
  TIFF* tiff = file.get();
  const bool is_tiled = TIFFIsTiled(tiff) != 0;
  const int64_t piece_width = is_tiled ? file.field<uint32_t>(TIFFTAG_TILEWIDTH).value_or(0) : image.width;
  const int64_t piece_height = file.field<uint32_t>(is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP).value_or(0);
  const int64_t row_bytes = is_tiled ? TIFFTileRowSize(tiff) : TIFFScanlineSize(tiff);
  TiffFile::check_decoding(piece_width > 0 && piece_height > 0 && row_bytes > 0);
  const bool is_planar = file.field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  const int64_t step = is_planar ? 1 : file.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL).value_or(1);
  const int channels = colours.channels();

  std::vector<std::vector<uint8_t>> planes(is_planar ? channels : 1);
  for (auto& plane : planes) plane.resize(is_tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff));
  for (int64_t top = 0; top < image.height; top += piece_height) {
    const int64_t rows = std::min(piece_height, image.height - top);
    for (int64_t left = 0; left < image.width; left += piece_width) {
      for (size_t i = 0; i < planes.size(); ++i) {
        const tmsize_t count = is_tiled ? TIFFReadTile(tiff, planes[i].data(), left, top, 0, i)
                                        : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, i), planes[i].data(),
                                                               std::ssize(planes[i]));
        TiffFile::check_decoding(count >= rows * row_bytes);
      }
      for (int64_t y = 0; y < rows; ++y) {
        for (int64_t x = 0; x < std::min(piece_width, image.width - left); ++x) {
          std::array<uint8_t, 4> levels{};
          for (int i = 0; i < channels; ++i) {
            levels[i] = colours.level(&planes[is_planar ? i : 0][y * row_bytes], x * step + (is_planar ? 0 : i));
          }
          colours.to_rgb(levels.data(), image.at(top + y, left + x));
        }
      }
    }
  }
}

/// Subsampled chroma is left to libtiff, as Pillow leaves it. Asked for the file's own orientation, it turns nothing.
void read_tiff_luma_and_chroma(const TiffFile& tiff, Image& image) {
  std::vector<uint32_t> pixels(image.height * image.width);
  const int orientation = tiff.field<uint16_t>(TIFFTAG_ORIENTATION).value_or(ORIENTATION_TOPLEFT);
  TiffFile::check_decoding(
      TIFFReadRGBAImageOriented(tiff.get(), image.width, image.height, pixels.data(), orientation, 1) != 0);
  for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = pixels[i / 3] >> (8 * (i % 3));
}

/// Many cameras' raw files are TIFFs whose first page is a preview, in which boxes would be of the wrong size.
bool is_camera_raw(const TiffFile& tiff, std::string_view start) {
  const uint8_t* version = nullptr;
  return start.ends_with("CR\2") || TIFFGetField(tiff.get(), TIFFTAG_DNGVERSION, &version) ||
         (tiff.field<uint32_t>(TIFFTAG_SUBFILETYPE).value_or(0) & FILETYPE_REDUCEDIMAGE) != 0;
}

/// Tiles and channels can be made far larger or more than the picture needs.
void check_tiff_pieces(const TiffFile& tiff, const Image& size, const PixelLimit& limit) {
  constexpr int kMostChannels = 8;
  const int channels = tiff.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL).value_or(1);
  if (channels > kMostChannels) tiff_is_unread(std::to_string(channels) + " channels");
  if (!TIFFIsTiled(tiff.get())) return;
  const auto covered = [&](int64_t side, uint32_t tag) {
    const int64_t tile = std::max<int64_t>(tiff.field<uint32_t>(tag).value_or(1), 1);
    const int64_t count = (side + tile - 1) / tile;
    return static_cast<double>(count * tile);
  };
  constexpr int64_t kLargeTile = 1024 * 1024;
  if (covered(size.height, TIFFTAG_TILELENGTH) * covered(size.width, TIFFTAG_TILEWIDTH) >
      static_cast<double>(2 * limit.most + kLargeTile)) {
    throw TooLarge("the TIFF's tiles are over the limit of " + std::to_string(limit.most) + " pixels");
  }
}

}  // namespace

StoredImage read_tiff(std::FILE* file, const PixelLimit& limit) {
  const std::string start = take_bytes(file, 11);
  std::rewind(file);
  const TiffFile tiff(file);
  if (is_camera_raw(tiff, start)) {
    throw std::runtime_error("the file is camera raw, or another TIFF that begins with a preview; convert it to JPEG");
  }
  StoredImage stored;
  Image& image = stored.image;
  image.height = tiff.field<uint32_t>(TIFFTAG_IMAGELENGTH).value_or(0);
  image.width = tiff.field<uint32_t>(TIFFTAG_IMAGEWIDTH).value_or(0);
  limit.admit(image.height, image.width);
  check_tiff_pieces(tiff, image, limit);

  if (uint16_t number = 0; TIFFGetField(tiff.get(), TIFFTAG_ORIENTATION, &number)) stored.orientation = number;
  uint32_t length = 0;
  if (const char* xmp = nullptr; TIFFGetField(tiff.get(), TIFFTAG_XMLPACKET, &length, &xmp))
    stored.xmp.assign(xmp, length);

  uint16_t photometric = tiff.field<uint16_t>(TIFFTAG_PHOTOMETRIC).value_or(PHOTOMETRIC_MINISWHITE);
  if (photometric == PHOTOMETRIC_YCBCR && tiff.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL) == 1) {
    photometric = PHOTOMETRIC_MINISBLACK;
  } else if (photometric == PHOTOMETRIC_YCBCR && tiff.field<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG &&
             tiff.field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG) {
    TIFFSetField(tiff.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    photometric = PHOTOMETRIC_RGB;
  }
  const int compression = tiff.field<uint16_t>(TIFFTAG_COMPRESSION).value_or(COMPRESSION_NONE);
  if (compression == COMPRESSION_JBIG || compression == COMPRESSION_LERC || compression == COMPRESSION_WEBP) {
    tiff_is_unread("compression " + std::to_string(compression));
  }

  TiffFile::forget_faults();  // Those so far were in tags that libtiff can do without.
  image.pixels.resize(3 * image.height * image.width);
  if (photometric == PHOTOMETRIC_YCBCR) {
    read_tiff_luma_and_chroma(tiff, image);
  } else {
    read_tiff_samples(tiff, TiffColours(tiff, photometric), image);
  }
  return stored;
}

}  // namespace boxwright::photos
