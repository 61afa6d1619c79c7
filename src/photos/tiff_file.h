#pragma once

#include <tiffio.h>

#include <cstdio>
#include <memory>
#include <optional>

namespace boxwright::photos {

/// The first page of a TIFF. Only the thread that opened it may use it, since libtiff's messages are kept by thread.
class TiffFile {
 public:
  explicit TiffFile(std::FILE* file);

  TIFF* get() const { return tiff_.get(); }

  /// A tag with one number, or its default. `T` must be the type that libtiff gives it.
  template <class T>
  std::optional<T> field(uint32_t tag) const {
    T value{};
    return TIFFGetFieldDefaulted(get(), tag, &value) ? std::optional(value) : std::nullopt;
  }

  /// Throws if the call that decoded some pixels has failed, or has made any up.
  static void check_decoding(bool has_succeeded);
  static void forget_faults();

 private:
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace boxwright::photos
