#include "fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

#include "api/loaded_model.h"
#include "cpu/device.h"
#include "format/container.h"
#include "ir/error.h"
#include "ir/ops.h"
#include "ir/text.h"

namespace boxwright::fuzz {
namespace {

constexpr std::string_view kOpening = R"({"__metadata__":{"checksum":")";
constexpr size_t kLengthBytes = 8;

/// A valid model may take as long as it likes, but the fuzzer has other inputs to try.
struct OutOfTime {};

/// A file that never reaches the disk.
class MemoryFile {
 public:
  MemoryFile() = default;
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_ = memfd_create("model", MFD_CLOEXEC);
};

uint32_t checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string sealed(std::string_view input) {
  const uint64_t length = std::min(input.find('\0'), input.size());
  std::string file(reinterpret_cast<const char*>(&length), kLengthBytes);
  file.append(input.substr(0, length)).append(input.substr(std::min(length + 1, input.size())));
  std::array<char, 9> digits{};
  const size_t at = kLengthBytes + kOpening.size();
  if (file.size() < at + 8) return file;
  std::snprintf(digits.data(), digits.size(), "%08x", checksum_of(file.replace(at, 8, "00000000")));
  return file.replace(at, 8, digits.data());
}

/// A tame call is likely to pass the model's checks. A wild one has empty axes, NaNs and huge numbers.
std::vector<Tensor> inputs_for(const LoadedModel& model, bool wild, std::minstd_rand& random) {
  std::map<int64_t, int64_t> sizes;
  std::vector<Tensor> inputs;
  for (const Port& port : model.inputs) {
    Ints shape = port.shape;
    for (int64_t& size : shape) size = size < 0 ? sizes.try_emplace(size, wild ? random() % 5 : 6).first->second : size;
    const Tensor& tensor = inputs.emplace_back(Tensor::allocate(port.dtype, shape));
    for (int64_t i = 0; i < std::min<int64_t>(tensor.element_count(), 4096); ++i) {
      const bool odd = wild && random() % 8 == 0;
      if (port.dtype == DType::f32) {
        const std::array<float, 5> odd_ones{NAN, INFINITY, -INFINITY, 1e30F, -3e9F};
        static_cast<float*>(tensor.data)[i] = odd ? odd_ones[random() % 5] : static_cast<float>(random() % 8) / 8;
      } else if (port.dtype == DType::i64) {
        const std::array<int64_t, 5> odd_ones{INT64_MIN, INT64_MAX, -1, 5, INT32_MAX};
        static_cast<int64_t*>(tensor.data)[i] = odd ? odd_ones[random() % 5] : wild && random() % 2 == 0;
      } else {
        static_cast<uint8_t*>(tensor.data)[i * byte_size(port.dtype)] = random() % 2;
      }
    }
  }
  return inputs;
}

std::string load_and_run(const std::string& path, uint32_t seed) {
  const auto in_time = [] { return cpu::CpuDevice(1, [] { throw OutOfTime(); }); };
  std::optional<LoadedModel> model;
  try {
    cpu::CpuDevice device = in_time();
    model.emplace(path, device);
  } catch (const Error& error) {
    if (error.kind != ErrorKind::model_file && error.kind != ErrorKind::memory) throw;
    return error.what();
  }
  std::minstd_rand random(seed);
  std::string refusal;
  for (const bool wild : {false, true}) {
    try {
      cpu::CpuDevice device = in_time();
      model->run(device, inputs_for(*model, wild, random));
    } catch (const Error& error) {
      if (error.kind == ErrorKind::internal) throw;
      if (refusal.empty()) refusal = error.what();
    }
  }
  return refusal;
}

}  // namespace

std::string try_text(std::string_view text) {
  Graph graph;
  try {
    graph = parse_graph(text);
  } catch (const Error& error) {
    if (error.kind != ErrorKind::input) throw;
    return error.what();
  }
  const std::string printed = to_text(graph);
  ensure(to_text(parse_graph(printed)) == printed, "the text reads back as another graph:\n", printed);
  return "";
}

std::string try_file(std::string_view input) {
  const MemoryFile file;
  format::File(file.path(), format::File::Access::write).write(0, input.starts_with('{') ? sealed(input) : input);
  try {
    return load_and_run(file.path(), checksum_of(input));
  } catch (const OutOfTime&) {
    return "out of time";
  }
}

std::string file_input(const std::string& graph) {
  const Graph parsed = parse_graph(graph);
  std::vector<std::string> inputs;
  std::vector<std::string> names;
  std::vector<format::Weight> weights;
  std::vector<Tensor> zeros;
  for (const auto& node : parsed.nodes()) {
    if (node->op == Op::input) inputs.emplace_back(R"(["x", "tensor"])");
    if (node->op != Op::parameter) continue;
    const Tensor& tensor =
        zeros.emplace_back(Tensor::allocate(node->types[0].dtype, static_sizes(node->types[0].shape)));
    // Copies stand in for the parameters that a graph has dropped.
    while (std::ssize(weights) <= node->as<ops::Source>().index) {
      weights.push_back({join_text("w", weights.size()), tensor.dtype, tensor.shape, tensor.data});
      names.push_back(join_text('"', weights.back().name, '"'));
    }
  }
  const MemoryFile file;
  format::write_container(file.path(),
                          {{"graph", graph},
                           {"parameters", join_text(names)},
                           {"inputs", join_text(inputs)},
                           {"outputs", join_text(std::vector<std::string>(parsed.outputs.size(), R"("y")"))},
                           {"call", "{}"},
                           {"class_names", R"(["cat"])"},
                           {"properties", R"({"full_scale": "1"})"}},
                          weights);
  const format::File written(file.path(), format::File::Access::read);
  std::string bytes(written.size(), '\0');
  written.read(0, bytes);
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  return bytes.substr(kLengthBytes).insert(length, 1, '\0');
}

}  // namespace boxwright::fuzz
