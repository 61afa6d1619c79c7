#include "arrays.h"

#include "ir/error.h"

namespace boxwright::python {
namespace {

DType from_dlpack(nb::dlpack::dtype dtype) {
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    if (to_dlpack(static_cast<DType>(i)) == dtype) return static_cast<DType>(i);
  }
  unsupported("tensors of DLPack type code ", int{dtype.code}, " with ", int{dtype.bits}, " bits are not supported");
}

}  // namespace

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::boolean ? Code::Bool
                    : dtype == DType::u8    ? Code::UInt
                    : dtype == DType::bf16  ? Code::Bfloat
                    : is_float(dtype)       ? Code::Float
                                            : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byte_size(dtype)), 1};
}

Tensor to_tensor(const Array& array) { return to_tensor_anywhere(ArrayAnywhere(array)); }

Tensor to_tensor_anywhere(const ArrayAnywhere& array) {
  Tensor tensor{.data = const_cast<void*>(array.data()), .dtype = from_dlpack(array.dtype())};
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    tensor.shape.push_back(static_cast<int64_t>(array.shape(axis)));
    tensor.strides.push_back(array.stride(axis));
  }
  tensor.owner = std::make_shared<ArrayAnywhere>(array);
  if (array.device_type() == nb::device::cuda::value) tensor.device = {DeviceId::Kind::cuda, array.device_id()};
  return tensor;
}

std::function<void()> signal_check(bool main_thread) {
  if (!main_thread) return {};
  return [] {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
}

}  // namespace boxwright::python
