#include "torch_gpu.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"

namespace boxwright::python {
namespace {

constexpr int64_t kGpuRedzone = 256;
constexpr std::chrono::milliseconds kBetweenChecks(200);

std::span<std::byte> bytes_in(const Tensor& dense) {
  return {static_cast<std::byte*>(dense.data), static_cast<size_t>(dense.byte_count())};
}

class TorchArena : public Arena {
 public:
  /// `checker` is the host's `set_accessible`, or null.
  TorchArena(const Tensor& bytes, std::shared_ptr<const nb::object> checker)
      : owner_(bytes.owner), checker_(std::move(checker)) {
    memory = bytes_in(bytes);
  }

  /// The allocator may give the memory to anyone next.
  ~TorchArena() override {
    if (checker_) TorchArena::set_accessible(memory, true);
  }

  void set_accessible(std::span<std::byte> bytes, bool is_accessible) override {
    const nb::gil_scoped_acquire gil;
    (*checker_)(bits_as<uintptr_t>(bytes.data()), bytes.size(), is_accessible);
  }

 private:
  std::shared_ptr<const void> owner_;
  std::shared_ptr<const nb::object> checker_;
};

}  // namespace

TorchGpuDevice::TorchGpuDevice(nb::handle host, std::function<void()> interrupt_check)
    : GpuDevice(*nb::cast<const BackendHandle&>(host.attr("backend")).gpu,
                bits_as<cuda::Stream>(nb::cast<uintptr_t>(host.attr("stream")())),
                host.attr("set_accessible").is_none() ? 0 : kGpuRedzone),
      host_(host),
      interrupt_check_(std::move(interrupt_check)),
      next_check_(std::chrono::steady_clock::now() + kBetweenChecks) {}

// A loop may launch kernels for a long time without calling into Python.
void TorchGpuDevice::check_for_interrupt() {
  const auto now = std::chrono::steady_clock::now();
  if (!interrupt_check_ || now < next_check_) return;
  next_check_ = now + kBetweenChecks;
  interrupt_check_();
}

Tensor TorchGpuDevice::owning(const nb::object& tensor, DType dtype, const Ints& shape) const {
  void* data = bits_as<void*>(nb::cast<uintptr_t>(tensor.attr("data_ptr")()));
  return Tensor::dense_at(data, dtype, shape, id, held(tensor));
}

Tensor TorchGpuDevice::allocate(DType dtype, const Ints& shape, AllocationOptions options) {
  const nb::gil_scoped_acquire gil;
  Tensor tensor = owning(host_.attr("allocate")(dtype, shape), dtype, shape);
  if (options.zeroed) fill_with_zeros(bytes_in(tensor));
  return tensor;
}

std::unique_ptr<Arena> TorchGpuDevice::open_arena(int64_t bytes) {
  const nb::gil_scoped_acquire gil;
  return std::make_unique<TorchArena>(allocate(DType::u8, {bytes}, {}),
                                      redzone > 0 ? held(host_.attr("set_accessible")) : nullptr);
}

void TorchGpuDevice::copy(const Tensor& from, const Tensor& to) {
  if (from.element_count() == 0) return;
  const nb::gil_scoped_acquire gil;
  host_.attr("copy")(to_array(from), to_array(to));
}

Tensor TorchGpuDevice::call_library(const std::string& function, const Tensor& a, const Tensor& b, const Ints& settings,
                                    const Ints& shape) {
  const nb::gil_scoped_acquire gil;
  return owning(host_.attr("compute")(function, to_array(a), to_array(b), settings, shape), a.dtype, shape);
}

nb::object TorchGpuDevice::to_result(const Tensor& output) {
  return nb::make_tuple(*static_cast<const nb::object*>(output.owner.get()), output.shape);
}

}  // namespace boxwright::python
