#pragma once

#include <chrono>
#include <functional>

#include "backends.h"
#include "cuda/device.h"

namespace boxwright::python {

/// A GPU with PyTorch's current stream, its allocator and its libraries. `host` is a boxwright._engine.cuda.host.Host.
///
/// It is made with the GIL held, and takes it whenever it needs Python.
class TorchGpuDevice : public cuda::GpuDevice {
 public:
  /// `interrupt_check`, if there is one, runs a few times a second.
  TorchGpuDevice(nb::handle host, std::function<void()> interrupt_check);

  Tensor allocate(DType dtype, const Ints& shape, AllocationOptions options) override;
  /// Each call has a new one. PyTorch's allocator keeps it for the same stream, and lends it to others meanwhile.
  std::unique_ptr<Arena> open_arena(int64_t bytes) override;
  void copy(const Tensor& from, const Tensor& to) override;
  Tensor call_library(const std::string& function, const Tensor& a, const Tensor& b, const Ints& settings,
                      const Ints& shape) override;
  void check_for_interrupt() override;

  /// The PyTorch tensor that owns an output, and the shape that it should have.
  static nb::object to_result(const Tensor& output);

 private:
  /// Of a contiguous PyTorch tensor.
  Tensor owning(const nb::object& tensor, DType dtype, const Ints& shape) const;

  nb::handle host_;
  std::function<void()> interrupt_check_;
  std::chrono::steady_clock::time_point next_check_;
};

}  // namespace boxwright::python
