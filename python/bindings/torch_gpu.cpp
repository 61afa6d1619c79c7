#include "torch_gpu.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"

namespace boxwright::python {
namespace {

cuda::Gpu& gpu_of(nb::handle host) { return *nb::cast<const Target&>(host.attr("target")).gpu; }

/// Of a contiguous PyTorch tensor.
Tensor owning(const nb::object& tensor, DType dtype, const Ints& shape) {
  void* data = bits_as<void*>(nb::cast<uintptr_t>(tensor.attr("data_ptr")()));
  return {data, dtype, shape, dense_strides(shape), held(tensor), true};
}

}  // namespace

TorchCall::TorchCall(nb::handle host)
    : Call(gpu_of(host), bits_as<cuda::Stream>(nb::cast<uintptr_t>(host.attr("stream")()))),
      host_(host),
      ordinal_(gpu_of(host).ordinal()) {}

Tensor TorchCall::allocate(DType dtype, const Ints& shape) {
  return owning(host_.attr("allocate")(dtype, shape), dtype, shape);
}

Tensor TorchCall::resident(const Tensor& tensor) {
  if (tensor.on_device && tensor.is_dense()) return tensor;
  if (tensor.element_count() == 0) return allocate(tensor.dtype, tensor.shape);
  return owning(host_.attr("resident")(to_capsule(tensor)), tensor.dtype, tensor.shape);
}

Tensor TorchCall::compute(const std::string& function, const Tensor& a, const Tensor& b, const Ints& settings,
                          const Ints& shape) {
  return owning(host_.attr("compute")(function, to_capsule(a), to_capsule(b), settings, shape), a.dtype, shape);
}

void TorchCall::block(FunctionRef<void()> waiting) {
  const nb::gil_scoped_release unlocked;
  waiting();
}

nb::object TorchCall::to_capsule(const Tensor& tensor) const { return to_array(tensor, ordinal_); }

nb::object TorchCall::to_result(const Tensor& output) {
  return nb::make_tuple(*static_cast<const nb::object*>(output.owner.get()), output.shape);
}

}  // namespace boxwright::python
