// FFmpeg writes a line with the time of each frame that it decodes to one pipe, and then the frame as PPM to another.
#include "video/reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <system_error>

#include "photos/limit.h"

namespace run {
namespace {

// Only the formats that hold their own frames. A playlist, a list for `concat` or a pattern of names opens other files.
constexpr const char* kContainers =
    "asf,av1,avi,dhav,dv,flv,gif,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,nut,"
    "obu,ogg,yuv4mpegpipe";

// The filter prints only the frames that have an entry, so each is given one.
constexpr const char* kTimePrinter =
    R"(settb=1/1000000,metadata=mode=add:key=seen:value=1,metadata=mode=print:key=seen:direct=1:file='pipe\:3')";

/// With "file:" before it, a name is neither an option nor another protocol.
std::string address_of(const Photo& video) {
  if (!video.is_standard_input()) {
    if (access(video.path.c_str(), R_OK) != 0) throw std::system_error(errno, std::generic_category());
    return "file:" + video.path.native();
  }
  if (isatty(STDIN_FILENO)) throw std::runtime_error("expected a video on standard input, which is a terminal");
  // An MP4 may have its index at the end, which is of use only if FFmpeg can go back from there.
  struct stat status {};
  const bool is_whole_file = fstat(STDIN_FILENO, &status) == 0 && S_ISREG(status.st_mode) &&
                             lseek(STDIN_FILENO, 0, SEEK_CUR) == 0 && access("/dev/stdin", R_OK) == 0;
  return is_whole_file ? "file:/dev/stdin" : "pipe:0";
}

}  // namespace

std::string Frame::fields() const {
  std::string time = "null";
  if (microseconds) {
    std::array<char, 32> digits{};
    const double seconds = static_cast<double>(*microseconds) / 1e6;
    time.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), seconds, std::chars_format::fixed).ptr);
    if (time.find('.') == std::string::npos) time += ".0";
  }
  return R"(,"frame":)" + std::to_string(number) + R"(,"time":)" + time;
}

bool is_stream(const Photo& video) {
  std::error_code ignored;
  return video.is_standard_input() || std::filesystem::is_other(video.path, ignored);
}

VideoReader::VideoReader(const Photo& video, const Options& options, int64_t first, int threads)
    : video_(video), options_(options), wanted_(first) {
  // A frame takes far less to decode than to run, unless most are only decoded.
  constexpr int64_t kFramesDecodedPerRun = 8;
  constexpr int64_t kMostDecodingThreads = 16;
  const int64_t share = threads * std::min(options.every, kFramesDecodedPerRun) / kFramesDecodedPerRun;
  threads_ = static_cast<int>(std::clamp<int64_t>(share, 1, kMostDecodingThreads));
  start(!is_stream(video) && (first > 0 || options.every > 1));
}

void VideoReader::start(bool lets_ffmpeg_choose) {
  ffmpeg_.reset();
  ffmpeg_chooses_ = lets_ffmpeg_choose;
  ffmpeg_lost_count_ = false;
  count_ = 0;
  times_ = {};
  std::string filters = std::string(kTimePrinter) + "," + kFrameMarker;
  if (lets_ffmpeg_choose) {
    filters += ",select='gte(n," + std::to_string(wanted_) + ")*not(mod(n," + std::to_string(options_.every) + "))'";
  }
  // A decoder counts its padding too. The exact limit is checked on each picture.
  const int64_t padded_limit = std::min<int64_t>(options_.most_pixels + options_.most_pixels / 4 + (1 << 18), INT_MAX);
  const std::string address = address_of(video_);
  const std::string threads = std::to_string(threads_);
  // clang-format off
  const std::vector<std::string> arguments{
      "-xerror",  // It would otherwise make up what a damaged frame lacks, and miscount those after a lost one.
      "-filter_threads", threads, "-threads", threads, "-max_pixels", std::to_string(padded_limit),
      "-protocol_whitelist", address.substr(0, address.find(':')), "-format_whitelist", kContainers, "-i", address,
      "-map", "0:V:0", "-vf", filters,
      "-f", "image2pipe", "-c:v", "ppm", "-pix_fmt", "rgb24", "-threads", "1", "-avioflags", "direct"};
  // clang-format on
  constexpr int kPipeBytes = 1 << 20;
  Pipe pictures;
  fcntl(pictures.in.get(), F_SETPIPE_SZ, kPipeBytes);
  ffmpeg_.emplace(arguments, "pipe:1", video_.is_standard_input() ? STDIN_FILENO : -1, pictures.in.get(),
                  times_.take_far_end().get());
  pictures_ = std::move(pictures.out);
}

std::optional<Frame> VideoReader::next(const std::stop_token& stop) {
  while (true) {
    {
      const std::stop_callback interruption(stop, [&] { ffmpeg_->kill(); });
      if (std::optional<Frame> frame = next_of_this_process()) return frame;
    }
    if (!ffmpeg_lost_count_) break;
    start(false);
  }
  pictures_ = {};
  const std::string error = ffmpeg_->finish();
  if (error.find("not on whitelist") != std::string::npos) {
    throw std::runtime_error("the file is a playlist, or of another format that is not read as a video");
  }
  if (error.find("max pixel count") != std::string::npos) {
    throw TooLarge("its frames are over the limit of " + std::to_string(options_.most_pixels) + " pixels");
  }
  if (error.find("matches no streams") != std::string::npos) throw std::runtime_error("the file has no video track");
  if (!error.empty()) throw std::runtime_error("the video cannot be decoded in full; FFmpeg says: " + error);
  if (count_ == 0) throw std::runtime_error("the video has no frames");
  return std::nullopt;
}

std::optional<Frame> VideoReader::next_of_this_process() {
  while (const std::optional<std::string> line = next_time_line()) {
    int64_t number = 0;
    int64_t microseconds = 0;
    const int fields = std::sscanf(line->c_str(), "frame:%" SCNd64 " pts:%" SCNd64, &number, &microseconds);
    if (fields < 1) continue;
    if (const std::optional<int64_t> good = ffmpeg_->frames_before_damage(); good && count_ >= *good) {
      ffmpeg_->kill();
      break;
    }
    // It counts from 0 again where the size or the colours of the frames change, and would choose the wrong ones.
    ffmpeg_lost_count_ = ffmpeg_chooses_ && number != count_;
    if (ffmpeg_lost_count_) break;
    Frame frame{count_++, fields == 2 ? std::optional(microseconds) : std::nullopt};
    if (frame.number != wanted_ && ffmpeg_chooses_) continue;
    if (!read_picture(frame.image)) break;
    if (frame.number != wanted_) continue;
    wanted_ += options_.every;
    return frame;
  }
  return std::nullopt;
}

std::optional<std::string> VideoReader::next_time_line() {
  while (true) {
    if (std::optional<std::string> line = times_.next(); line || times_.has_ended()) return line;
    pollfd times = times_.to_poll();
    ffmpeg_->await(times);
    times_.receive();
  }
}

bool VideoReader::read_picture(Image& image) {
  constexpr size_t kLongestHeader = 32;
  std::string header;
  for (char byte = 0; std::ranges::count(header, '\n') < 3 && header.size() < kLongestHeader; header += byte) {
    if (!read_exactly(&byte, 1)) return false;
  }
  int64_t height = 0;
  int64_t width = 0;
  if (std::sscanf(header.c_str(), "P6 %" SCNd64 " %" SCNd64, &width, &height) != 2 || !header.ends_with("\n255\n")) {
    throw std::runtime_error("ffmpeg has written something other than a frame");
  }
  PixelLimit{options_.most_pixels}.admit(height, width);
  image = Image(height, width);
  return read_exactly(image.pixels.data(), image.pixels.size());
}

bool VideoReader::read_exactly(void* into, size_t count) {
  for (size_t done = 0; done < count;) {
    pollfd pictures{pictures_.get(), POLLIN, 0};
    pollfd times = times_.to_poll();
    ffmpeg_->await(pictures, &times);
    if (pictures.revents == 0) {
      times_.receive();  // FFmpeg may hold this frame back until it has told of later ones.
      continue;
    }
    const ssize_t received = read(pictures_.get(), static_cast<char*>(into) + done, count - done);
    if (received == 0 || (received < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(received, 0);
  }
  return true;
}

}  // namespace run
