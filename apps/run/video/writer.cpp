// The frames go to FFmpeg in IVF, the simplest of its formats that gives each frame a time.
#include "video/writer.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <system_error>

namespace run {
namespace {

constexpr int64_t kTicksPerSecond = 60'000;  // Whole ticks at the usual rates, and few enough for MPEG-4.
constexpr int64_t kLongestIvfSide = 65'535;

std::string little_endian(int64_t number, int length) {
  std::string bytes;
  for (int i = 0; i < length; ++i) bytes += static_cast<char>(number >> (8 * i));
  return bytes;
}

}  // namespace

VideoWriter::VideoWriter(int file, const Image& first, const std::string& comment, int threads) {
  if (std::max(first.height, first.width) > kLongestIvfSide) throw std::runtime_error("it is too large for an overlay");
  // Unlike a pipe, a socket can be written without a signal if FFmpeg has gone.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
  frames_ = Descriptor(ends[0]);
  // With no codec named, an MP4 gets H.264 if FFmpeg has x264, and otherwise MPEG-4. Each ignores the other's quality.
  // clang-format off
  const std::vector<std::string> arguments{
      "-f", "ivf", "-c:v", "rawvideo", "-probesize", std::to_string(4 * first.pixels.size() + 4096), "-i", "pipe:0",
      "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709,format=yuv420p", "-colorspace", "bt709",
      "-preset", "veryfast", "-q:v", "3", "-bf", "0", "-threads", std::to_string(std::clamp(threads / 2, 1, 8)),
      "-enc_time_base", "1:" + std::to_string(kTicksPerSecond), "-metadata", "comment=" + comment,
      "-f", "mp4", "-movflags", "empty_moov+default_base_moof", "-frag_duration", "1000000", "-flush_packets", "1"};
  // clang-format on
  ffmpeg_.emplace(arguments, "pipe:1", Descriptor(ends[1]).get(), file);
  send("DKIF" + little_endian(0, 2) + little_endian(32, 2) + "RGB\x18" + little_endian(first.width, 2) +
       little_endian(first.height, 2) + little_endian(kTicksPerSecond, 4) + little_endian(1, 4) + little_endian(0, 8));
}

void VideoWriter::add(const Frame& frame) {
  const double seconds = static_cast<double>(frame.microseconds.value_or(0)) / 1e6;
  last_tick_ = std::max<int64_t>(std::llround(seconds * kTicksPerSecond), last_tick_ + 1);
  const std::vector<uint8_t>& pixels = frame.image.pixels;
  send(little_endian(std::ssize(pixels), 4) + little_endian(last_tick_, 8));
  send({reinterpret_cast<const char*>(pixels.data()), pixels.size()});
}

void VideoWriter::finish() {
  frames_ = {};
  const std::string error = ffmpeg_->finish();
  if (!error.empty()) throw std::runtime_error("cannot write its overlay; FFmpeg says: " + error);
}

void VideoWriter::send(std::string_view bytes) {
  while (!bytes.empty()) {
    pollfd frames{frames_.get(), POLLOUT, 0};
    ffmpeg_->await(frames);
    const ssize_t count = ::send(frames_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EINTR && errno != EAGAIN) {
      finish();
      throw std::runtime_error("cannot write its overlay: ffmpeg has ended early");
    }
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

}  // namespace run
