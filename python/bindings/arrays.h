// What every call takes across: tensors as DLPack, and a way to be interrupted.
#pragma once

#include <nanobind/ndarray.h>

#include "api/executable.h"
#include "bindings.h"

namespace boxwright::python {

using Array = nb::ndarray<nb::ro, nb::device::cpu>;
using ArrayAnywhere = nb::ndarray<nb::ro>;

nb::dlpack::dtype to_dlpack(DType dtype);
Tensor to_tensor_anywhere(const ArrayAnywhere& array);
Tensor to_tensor(const Array& array);

/// A capsule, unless a library is named. `gpu` is the number of the one that a tensor on a device is on.
template <class... Library>
nb::object to_array(const Tensor& tensor, int gpu = 0) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  return nb::cast(nb::ndarray<Library...>(
      tensor.data, shape.size(), shape.data(), owner, tensor.strides.data(), to_dlpack(tensor.dtype),
      tensor.on_device ? nb::device::cuda::value : nb::device::cpu::value, tensor.on_device ? gpu : 0));
}

/// Only Python's main thread handles signals, so only it has reason to take the GIL back.
RunOptions run_options(int threads, bool main_thread);

}  // namespace boxwright::python
