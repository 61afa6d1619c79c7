// HEIC and AVIF, by the system's libheif. Its licence and its codecs' patents keep it out of our programs.
#include <dlfcn.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "photos/codecs.h"

namespace boxwright::photos {
namespace {

// These are fixed by the binary interface of libheif.so.1, so building needs none of its headers.
struct HeifStatus {
  int code;
  int subcode;
  const char* message;
};
enum HeifCodec { heif_hevc = 1, heif_av1 = 4 };
constexpr int kHeifRgb = 1;
constexpr int kHeifInterleaved = 10;  // Both a layout, of three bytes to a pixel, and the name of its one plane.

class Libheif {
 public:
  Libheif() {
    // It loads the decoders that are plug-ins. Before release 1.13 there were none.
    if (const auto start = function<HeifStatus, void*>("heif_init")) start(nullptr);
  }

  bool decodes(HeifCodec codec) const { return library_ && call<int>("heif_have_decoder_for_format", int{codec}) != 0; }

  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    const auto found = function<Result, Arguments...>(name);
    if (!found) throw std::runtime_error(std::string("the system's libheif is too old: it has no ") + name);
    return found(arguments...);
  }

  /// Has the function of this name free `object`.
  std::shared_ptr<void> owned(void* object, const char* release) const {
    if (!object) throw std::bad_alloc();
    return {object, function<void, void*>(release)};
  }

 private:
  template <class Result, class... Arguments>
  auto function(const char* name) const -> Result (*)(Arguments...) {
    return reinterpret_cast<Result (*)(Arguments...)>(library_ ? dlsym(library_, name) : nullptr);
  }

  void* library_ = dlopen("libheif.so.1", RTLD_NOW | RTLD_LOCAL);
};

// libheif turns and crops the picture as the file says. Its EXIF data only repeats that.
StoredImage read_heif(std::FILE* file, const PixelLimit& limit, const std::string& format, HeifCodec codec) {
  static const Libheif heif;
  if (!heif.decodes(codec)) {
    throw std::runtime_error("the file is " + format + ", which needs libheif with a decoder for it; on Debian or " +
                             "Ubuntu: sudo apt-get install libheif1, and where that is a package of its own, " +
                             (codec == heif_hevc ? "libheif-plugin-libde265" : "libheif-plugin-dav1d"));
  }
  const auto check = [&](const HeifStatus& status) {
    if (status.code == 0) return;
    const std::string message = status.message;
    throw std::runtime_error("the " + format + " cannot be decoded: " + message.substr(0, message.find('\n')));
  };

  const std::string contents = rest_of_file(file, limit);
  const auto context = heif.owned(heif.call<void*>("heif_context_alloc"), "heif_context_free");
  check(heif.call<HeifStatus>("heif_context_read_from_memory_without_copy", context.get(), contents.data(),
                              contents.size(), nullptr));
  void* made = nullptr;
  check(heif.call<HeifStatus>("heif_context_get_primary_image_handle", context.get(), &made));
  const auto handle = heif.owned(made, "heif_image_handle_release");
  // A crop can make a small picture of a large one.
  PixelLimit{limit.most}.admit(std::max(heif.call<int>("heif_image_handle_get_ispe_height", handle.get()), 1),
                               std::max(heif.call<int>("heif_image_handle_get_ispe_width", handle.get()), 1));
  limit.admit(heif.call<int>("heif_image_handle_get_height", handle.get()),
              heif.call<int>("heif_image_handle_get_width", handle.get()));

  check(heif.call<HeifStatus>("heif_decode_image", handle.get(), &made, kHeifRgb, kHeifInterleaved, nullptr));
  const auto decoded = heif.owned(made, "heif_image_release");
  const int64_t height = heif.call<int>("heif_image_get_height", decoded.get(), kHeifInterleaved);
  const int64_t width = heif.call<int>("heif_image_get_width", decoded.get(), kHeifInterleaved);
  PixelLimit{limit.most}.admit(height, width);
  int stride = 0;
  const auto* rows =
      heif.call<const uint8_t*>("heif_image_get_plane_readonly", decoded.get(), kHeifInterleaved, &stride);
  StoredImage stored{Image(height, width)};
  for (int64_t y = 0; y < height; ++y) std::copy_n(rows + y * stride, 3 * width, stored.image.at(y, 0));
  return stored;
}

}  // namespace

StoredImage read_heic(std::FILE* file, const PixelLimit& limit) { return read_heif(file, limit, "HEIC", heif_hevc); }
StoredImage read_avif(std::FILE* file, const PixelLimit& limit) { return read_heif(file, limit, "AVIF", heif_av1); }

}  // namespace boxwright::photos
