#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "photos/codecs.h"

namespace boxwright::photos {
namespace {

std::string webp_chunk(const WebPDemuxer* container, const char* name) {
  WebPChunkIterator found{};
  if (!WebPDemuxGetChunk(container, name, 1, &found)) return "";
  std::string bytes(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return bytes;
}

}  // namespace

// As in Pillow, a still picture is read as an animation, of which the first frame counts.
StoredImage read_webp(std::FILE* file, const PixelLimit& limit) {
  const std::string contents = rest_of_file(file, limit);
  const WebPData data{reinterpret_cast<const uint8_t*>(contents.data()), contents.size()};
  const auto fail = [] { throw std::runtime_error("the WebP is truncated or damaged"); };
  int width = 0;
  int height = 0;
  if (!WebPGetInfo(data.bytes, data.size, &width, &height)) fail();
  limit.admit(height, width);

  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!decoder || !WebPAnimDecoderGetInfo(decoder.get(), &canvas) || canvas.canvas_width != width ||
      canvas.canvas_height != height || !WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds)) {
    fail();
  }
  const WebPDemuxer* container = WebPAnimDecoderGetDemuxer(decoder.get());
  StoredImage stored{Image(height, width), webp_chunk(container, "EXIF"), webp_chunk(container, "XMP ")};
  for (int64_t i = 0; i < int64_t{height} * width; ++i) std::copy_n(rgba + 4 * i, 3, stored.image.at(0, i));
  return stored;
}

}  // namespace boxwright::photos
