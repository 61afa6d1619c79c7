#include "host_memory.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string_view>

#include "arrays.h"
#include "backends.h"
#include "runtime/foreign_memory.h"

namespace boxwright::python {
namespace {

// Less than this is copied or hashed in less time than it may take to get the GIL back.
constexpr int64_t kWorthTheGil = int64_t{1} << 20;

/// Stretches of memory, which the caller keeps alive while it asks about them.
class Spans {
 public:
  explicit Spans(const std::vector<std::pair<uintptr_t, size_t>>& spans) {
    for (const auto& [address, bytes] : spans) {
      spans_.emplace_back(std::bit_cast<const char*>(address), bytes);
      total_ += static_cast<int64_t>(bytes);
    }
  }

  std::vector<uint64_t> hashes() const {
    std::optional<nb::gil_scoped_release> unlocked;
    if (total_ >= kWorthTheGil) unlocked.emplace();
    prefetch();
    return each(std::hash<std::string_view>());
  }

  /// Most are a few cache lines long, too short for the processor to see them coming. This reads nothing, so the memory
  /// may be gone.
  void prefetch() const {
    for (const std::string_view span : spans_) {
      for (size_t at = 0; at < std::min(span.size(), kPrefetched); at += kCacheLine) __builtin_prefetch(&span[at]);
    }
  }

  /// Hashes of a few words of each, from its first to its last.
  std::vector<uint64_t> samples() const {
    return each([](std::string_view span) {
      std::array<char, kSamples * kWord> words{};
      if (span.size() <= words.size()) return std::hash<std::string_view>()(span);
      for (size_t i = 0; i < kSamples; ++i) {
        std::copy_n(&span[(span.size() - kWord) * i / (kSamples - 1)], kWord, &words[i * kWord]);
      }
      return std::hash<std::string_view>()({words.data(), words.size()});
    });
  }

 private:
  static constexpr size_t kSamples = 8;
  static constexpr size_t kPrefetched = 512;
  static constexpr size_t kWord = 8;

  template <class Hash>
  std::vector<uint64_t> each(Hash hash) const {
    std::vector<uint64_t> results(spans_.size());
    std::ranges::transform(spans_, results.begin(), hash);
    return results;
  }

  std::vector<std::string_view> spans_;
  int64_t total_ = 0;
};

nb::object borrow(uintptr_t address, DType dtype, Ints shape, Ints strides, nb::object owner) {
  return to_array({std::bit_cast<void*>(address), dtype, std::move(shape), std::move(strides), held(std::move(owner))});
}

}  // namespace

std::pair<nb::object, std::byte*> TorchCpuDevice::new_like(const Tensor& tensor) const {
  const auto [result, address] =
      nb::cast<std::pair<nb::object, uintptr_t>>(new_result_(tensor.dtype, tensor.shape, tensor.strides));
  return {result, std::bit_cast<std::byte*>(address)};
}

Tensor TorchCpuDevice::allocate(DType dtype, const Ints& shape, AllocationOptions options) {
  const int64_t bytes = Tensor{.dtype = dtype, .shape = shape}.byte_count();
  if (!options.is_result || bytes < kWorthTheGil) return CpuDevice::allocate(dtype, shape, options);
  check_room_for(bytes);
  Tensor tensor = Tensor::dense_at(nullptr, dtype, shape);
  {
    const nb::gil_scoped_acquire gil;
    const auto [result, data] = new_like(tensor);
    results_[tensor.data = data] = result;
  }
  prepare_for(use_for(options), static_cast<std::byte*>(tensor.data), bytes);
  return tensor;
}

nb::object TorchCpuDevice::to_result(const Tensor& output) {
  nb::object& result = results_[output.data];
  if (!result.is_valid()) {
    std::byte* data = nullptr;
    std::tie(result, data) = new_like(output);
    std::copy_n(static_cast<const std::byte*>(output.data), output.byte_count(), data);
  }
  return result;
}

void bind_host_memory(nb::module_& module) {
  module.def("borrow", borrow);
  nb::class_<Spans>(module, "Spans")
      .def(nb::init<const std::vector<std::pair<uintptr_t, size_t>>&>())
      .def("hashes", &Spans::hashes)
      .def("prefetch", &Spans::prefetch)
      .def("samples", &Spans::samples);
}

}  // namespace boxwright::python
