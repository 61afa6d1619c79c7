// PyTorch's memory on the host: weights that are read where they lie, and results that it must own to resize them.
#pragma once

#include <map>

#include "bindings.h"
#include "cpu/device.h"

namespace boxwright::python {

/// The CPU, with results that PyTorch owns. It is made and dropped with the GIL held.
class TorchCpuDevice : public cpu::CpuDevice {
 public:
  /// `new_result(dtype, shape, strides)` gives a PyTorch tensor that is not initialised, and its address.
  TorchCpuDevice(int threads, std::function<void()> interrupt_check, nb::handle new_result)
      : CpuDevice(threads, std::move(interrupt_check)), new_result_(new_result) {}

  /// A large result is computed in such a tensor, and a small one is copied to one by `to_result`.
  Tensor allocate(DType dtype, const Ints& shape, AllocationOptions options) override;
  nb::object to_result(const Tensor& output);

 private:
  std::pair<nb::object, std::byte*> new_like(const Tensor& tensor) const;

  nb::handle new_result_;
  std::map<const void*, nb::object> results_;  // By address.
};

void bind_host_memory(nb::module_& module);

}  // namespace boxwright::python
