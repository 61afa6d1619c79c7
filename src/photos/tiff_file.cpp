#include "photos/tiff_file.h"

#include <array>
#include <mutex>
#include <stdexcept>
#include <string>

// libtiff starts each of its codecs through such a function. With these defined here, a static libtiff brings in
// neither the codecs nor their libraries, of which JBIG's is under the GPL. Pillow's wheels lack the same three.
static int lacks_codec(TIFF* tiff, int scheme) {
  TIFFErrorExt(TIFFClientdata(tiff), "", "compression %d is not supported", scheme);
  return 0;
}
extern "C" int TIFFInitJBIG(TIFF* tiff, int scheme) { return lacks_codec(tiff, scheme); }
extern "C" int TIFFInitLERC(TIFF* tiff, int scheme) { return lacks_codec(tiff, scheme); }
extern "C" int TIFFInitWebP(TIFF* tiff, int scheme) { return lacks_codec(tiff, scheme); }

namespace boxwright::photos {
namespace {

thread_local std::array<char, 256> first_tiff_fault{};
thread_local bool tiff_has_lost_palette = false;

void on_tiff_error(const char* /*module*/, const char* format, va_list arguments) {
  if (first_tiff_fault[0] == '\0') std::vsnprintf(first_tiff_fault.data(), first_tiff_fault.size(), format, arguments);
}

/// Most are about tags. But after these, the codecs of fax and JPEG would make pixels up.
void on_tiff_warning(const char* /*module*/, const char* format, va_list arguments) {
  decltype(first_tiff_fault) message{};
  std::vsnprintf(message.data(), message.size(), format, arguments);
  // The palette is often the last thing in the file. Without it, libtiff takes the indices for levels of grey.
  tiff_has_lost_palette |= std::string_view(message.data()).starts_with(R"(IO error during reading of "ColorMap")");
  for (const std::string_view sign : {"Premature E", "Premature end", "premature end", "bad Huffman code"}) {
    const bool has_sign = std::string_view(message.data()).find(sign) != std::string_view::npos;
    if (has_sign && first_tiff_fault[0] == '\0') first_tiff_fault = message;
  }
}

std::FILE* file_behind(thandle_t handle) { return static_cast<std::FILE*>(handle); }

tmsize_t read_for_tiff(thandle_t handle, void* into, tmsize_t count) {
  return static_cast<tmsize_t>(std::fread(into, 1, count, file_behind(handle)));
}

toff_t seek_for_tiff(thandle_t handle, toff_t offset, int whence) {
  return fseeko(file_behind(handle), static_cast<off_t>(offset), whence) == 0 ? ftello(file_behind(handle)) : -1;
}

toff_t size_for_tiff(thandle_t handle) {
  const off_t place = ftello(file_behind(handle));
  const toff_t size = seek_for_tiff(handle, 0, SEEK_END);
  seek_for_tiff(handle, place, SEEK_SET);
  return size;
}

}  // namespace

TiffFile::TiffFile(std::FILE* file) {
  static std::once_flag once;
  std::call_once(once, [] {
    TIFFSetErrorHandler(on_tiff_error);
    TIFFSetWarningHandler(on_tiff_warning);
  });
  forget_faults();
  tiff_has_lost_palette = false;
  const auto no_write = [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; };
  const auto no_close = [](thandle_t) { return 0; };
  tiff_.reset(TIFFClientOpen("the file", "rm", file, read_for_tiff, no_write, seek_for_tiff, no_close, size_for_tiff,
                             nullptr, nullptr));
  if (!tiff_ || tiff_has_lost_palette) check_decoding(false);
}

void TiffFile::check_decoding(bool has_succeeded) {
  const std::string fault = first_tiff_fault.data();
  if (has_succeeded && fault.empty()) return;
  throw std::runtime_error("the TIFF cannot be decoded: " + (fault.empty() ? "it is truncated or damaged" : fault));
}

void TiffFile::forget_faults() { first_tiff_fault[0] = '\0'; }

}  // namespace boxwright::photos
