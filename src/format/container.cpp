#include "format/container.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "ir/checked.h"
#include "ir/error.h"

namespace boxwright::format {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "model files are little-endian");

// Every header starts so, which puts the checksum's digits in a known place. They count as zeros in the sum.
constexpr std::string_view kOpening = R"({"__metadata__":{"checksum":")";
constexpr std::string_view kBlankChecksum = "00000000";
constexpr std::string_view kFormatName = "boxwright";
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kLongestHeader = int64_t{32} << 20;
constexpr int64_t kChunkBytes = int64_t{256} << 10;

constexpr std::array<std::string_view, 10> kDTypeCodes{"BOOL", "U8",  "I8",   "I16", "I32",
                                                       "I64",  "F16", "BF16", "F32", "F64"};

template <class... Parts>
[[noreturn]] void altered(const Parts&... parts) {
  fail(ErrorKind::model_file, "the file is altered or damaged: ", parts...);
}

[[noreturn]] void truncated(int64_t size, int64_t expected) {
  fail(ErrorKind::model_file, "the file is truncated: it has ", size, " bytes, but needs at least ", expected);
}

[[noreturn]] void foreign(std::string_view what) {
  fail(ErrorKind::model_file, "the file is not a Boxwright model: ", what);
}

int64_t bytes_of(DType dtype, const Ints& shape) {
  int64_t bytes = byte_size(dtype);
  for (const int64_t size : shape) bytes = checked_mul(bytes, size);
  return bytes;
}

std::string length_field(size_t length) {
  const auto wide = static_cast<uint64_t>(length);
  return {reinterpret_cast<const char*>(&wide), sizeof(wide)};
}

class Checksum {
 public:
  void add(std::string_view bytes) {
    // A null pointer, which an empty tensor may have, would make zlib start again.
    if (!bytes.empty()) sum_ = crc32_z(sum_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }

  std::string digits() const {
    std::string text(kBlankChecksum);
    std::snprintf(text.data(), text.size() + 1, "%08x", sum_);
    return text;
  }

 private:
  uint32_t sum_ = 0;
};

/// The members of an object, without its braces.
std::string members_of(const Json& object) {
  const std::string text = object.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.substr(1, text.size() - 2);
}

void check_version(const Json& header, bool resembles_ours) {
  const auto field = [&](const char* name) {
    const Json::json_pointer place(std::string("/__metadata__/") + name);
    return header.contains(place) && header[place].is_string() ? header[place].get<std::string>() : "";
  };
  if (field("format") != kFormatName) {
    if (resembles_ours) altered("it does not name its format");
    foreign("it holds tensors but no graph; boxwright.export makes a model of them");
  }
  const std::string text = field("format_version");
  if (text.empty() || text[0] == '0' || text.find_first_not_of("0123456789") != std::string::npos) {
    altered("it has no format version");
  }
  int version = kVersion + 1;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version > kVersion) {
    fail(ErrorKind::model_file, "the file has a newer format, version ", text.substr(0, 20),
         ", and this Boxwright reads ", "up to version ", kVersion, "; upgrade Boxwright");
  }
}

Container::Entry entry_from(const Json& description) {
  const auto whole_numbers = [](const Json& list) {
    const auto is_whole = [](const Json& item) { return item.is_number_unsigned() && item.get<int64_t>() >= 0; };
    if (!list.is_array() || !std::ranges::all_of(list, is_whole)) bad_input("expected a list of sizes");
    return list.get<Ints>();
  };
  const auto* code = std::ranges::find(kDTypeCodes, description.at("dtype").get<std::string>());
  const Ints offsets = whole_numbers(description.at("data_offsets"));
  if (code == kDTypeCodes.end() || offsets.size() != 2) bad_input("expected a dtype and two offsets");
  Container::Entry entry{static_cast<DType>(code - kDTypeCodes.begin()), whole_numbers(description.at("shape")),
                         offsets[0], offsets[1]};
  if (entry.end - entry.begin != bytes_of(entry.dtype, entry.shape)) bad_input("the data does not fill the shape");
  return entry;
}

}  // namespace

bool is_modest_json(std::string_view text) {
  constexpr int kDeepest = 8;
  constexpr int kMostValues = 1 << 20;
  int depth = 0;
  int values = 0;
  for (size_t i = 0; i < text.size() && depth <= kDeepest && values <= kMostValues; ++i) {
    if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\';
    } else {
      depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
      values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
  }
  return depth <= kDeepest && values <= kMostValues;
}

void write_container(const std::string& path, const Metadata& metadata, const std::vector<Weight>& tensors,
                     int version) {
  // The widest elements go first, so that every tensor is aligned though the format allows no gaps.
  std::vector<Weight> ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater(), [](const Weight& tensor) { return byte_size(tensor.dtype); });
  Json entries = Json::object();
  int64_t offset = 0;
  for (const Weight& tensor : ordered) {
    ensure(!entries.contains(tensor.name) && tensor.name != "__metadata__", "two tensors are named ", tensor.name);
    const int64_t end = offset + bytes_of(tensor.dtype, tensor.shape);
    entries[tensor.name] = {{"dtype", kDTypeCodes[static_cast<size_t>(tensor.dtype)]},
                            {"shape", tensor.shape},
                            {"data_offsets", {offset, end}}};
    offset = end;
  }

  std::string header =
      join_text(kOpening, kBlankChecksum, R"(","format":")", kFormatName, R"(","format_version":")", version, R"(",)",
                members_of(metadata), "}", tensors.empty() ? "" : ",", members_of(entries), "}");
  header.resize((header.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  if (std::ssize(header) > kLongestHeader || !is_modest_json(header)) {
    unsupported("the graph is too large to save; make its large constants buffers of the model");
  }

  const File file(path, File::Access::write);
  Checksum sum;
  int64_t written = 0;
  const auto append = [&](std::string_view bytes) {
    sum.add(bytes);
    file.write(written, bytes);
    written += std::ssize(bytes);
  };
  append(length_field(header.size()));
  append(header);
  for (const Weight& tensor : ordered) {
    append({static_cast<const char*>(tensor.data), static_cast<size_t>(bytes_of(tensor.dtype, tensor.shape))});
  }
  file.write(kLengthBytes + std::ssize(kOpening), sum.digits());
  file.sync();
}

Container::Container(const std::string& path) : file_(path, File::Access::read) {
  std::string text = read_header();
  const bool opens_as_ours = text.starts_with(kOpening);
  const Json header = is_modest_json(text) ? Json::parse(text, nullptr, false) : Json();
  if (!header.is_object()) altered("its header is not valid JSON");
  // Before all else, since a later version may change all else.
  check_version(header, opens_as_ours || text.find(R"("format":"boxwright")") != std::string::npos);
  if (!opens_as_ours) altered("its header has been rewritten");

  for (const auto& [name, description] : header.items()) {
    try {
      if (name == "__metadata__") {
        metadata = description.get<Metadata>();
      } else {
        tensors.emplace(name, entry_from(description));
      }
    } catch (const std::exception&) {
      altered("the header's entry '", name.substr(0, 100), "' is malformed");
    }
  }
  check_layout();
  check_sum(std::move(text));
}

std::string Container::read_header() {
  std::string start(std::min(file_.size(), kLengthBytes + std::ssize(kOpening)), '\0');
  file_.read(0, start);
  if (std::ssize(start) <= kLengthBytes) truncated(file_.size(), kLengthBytes + 1);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  const bool opens_as_ours = kOpening.starts_with(std::string_view(start).substr(kLengthBytes));
  if (length > kLongestHeader && opens_as_ours) altered("its header claims to be ", length, " bytes long");
  if (length > kLongestHeader || start[kLengthBytes] != '{') foreign("it does not begin as one does");

  data_start_ = kLengthBytes + static_cast<int64_t>(length);
  if (file_.size() < data_start_) truncated(file_.size(), data_start_);
  std::string header(length, '\0');
  file_.read(kLengthBytes, header);
  return header;
}

void Container::check_layout() const {
  std::vector<std::pair<int64_t, int64_t>> stretches;
  stretches.reserve(tensors.size());
  for (const auto& item : tensors) stretches.emplace_back(item.second.begin, item.second.end);
  std::ranges::sort(stretches);
  int64_t reached = 0;
  for (const auto& [begin, end] : stretches) {
    if (begin != reached) altered("its tensors overlap, or leave a gap");
    reached = end;
  }
  const int64_t available = file_.size() - data_start_;
  if (reached > available) truncated(file_.size(), data_start_ + std::min(reached, INT64_MAX - data_start_));
  if (reached < available) altered("it has ", available - reached, " bytes after its last tensor");
}

void Container::check_sum(std::string header) const {
  const std::string stated = header.substr(kOpening.size(), kBlankChecksum.size());
  header.replace(kOpening.size(), stated.size(), kBlankChecksum);
  Checksum sum;
  sum.add(length_field(header.size()));
  sum.add(header);
  std::string chunk;
  for (int64_t offset = data_start_; offset < file_.size(); offset += kChunkBytes) {
    chunk.resize(std::min(kChunkBytes, file_.size() - offset));
    file_.read(offset, chunk);
    sum.add(chunk);
  }
  if (sum.digits() != stated) altered("its checksum does not match its contents");
}

void Container::read(const Entry& entry, void* into) const {
  const std::span bytes(static_cast<char*>(into), entry.end - entry.begin);
  file_.read(data_start_ + entry.begin, bytes);
  if (entry.dtype == DType::boolean && !std::ranges::all_of(bytes, [](char c) { return c == 0 || c == 1; })) {
    altered("a boolean is neither 0 nor 1");
  }
}

}  // namespace boxwright::format
