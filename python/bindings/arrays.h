// What every call takes across: tensors as DLPack, and a way to be interrupted.
#pragma once

#include <nanobind/ndarray.h>

#include <functional>

#include "bindings.h"
#include "runtime/tensor.h"

namespace boxwright::python {

using Array = nb::ndarray<nb::ro, nb::device::cpu>;
using ArrayAnywhere = nb::ndarray<nb::ro>;

nb::dlpack::dtype to_dlpack(DType dtype);
Tensor to_tensor_anywhere(const ArrayAnywhere& array);
Tensor to_tensor(const Array& array);

/// A capsule, unless a library is named.
template <class... Library>
nb::object to_array(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  return nb::cast(nb::ndarray<Library...>(
      tensor.data, shape.size(), shape.data(), owner, tensor.strides.data(), to_dlpack(tensor.dtype),
      tensor.device.is_host() ? nb::device::cpu::value : nb::device::cuda::value, tensor.device.ordinal));
}

/// Only Python's main thread handles signals, so only it has reason to take the GIL back.
std::function<void()> signal_check(bool main_thread);

/// NumPy has no bfloat16, so that goes out as its bits.
inline nb::list to_numpy_arrays(const std::vector<Tensor>& tensors) {
  nb::list arrays;
  for (Tensor tensor : tensors) {
    if (tensor.dtype == DType::bf16) tensor.dtype = DType::i16;
    arrays.append(to_array<nb::numpy>(tensor));
  }
  return arrays;
}

}  // namespace boxwright::python
