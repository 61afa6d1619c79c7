#include "runtime/tensor.h"

#include <algorithm>
#include <ostream>

#include "ir/checked.h"

namespace boxwright {
namespace {

template <class Element>
void copy_axes(const Element* source, Element* target, const Tensor& from, const Tensor& to, size_t axis) {
  if (axis == from.shape.size()) {
    *target = *source;
    return;
  }
  const int64_t source_stride = from.strides[axis];
  const int64_t target_stride = to.strides[axis];
  if (axis + 1 == from.shape.size()) {
    for (int64_t i = 0, size = from.shape[axis]; i < size; ++i) target[i * target_stride] = source[i * source_stride];
    return;
  }
  for (int64_t i = 0; i < from.shape[axis]; ++i) {
    copy_axes(source + i * source_stride, target + i * target_stride, from, to, axis + 1);
  }
}

template <class Element>
void copy_as(const Tensor& from, const Tensor& to) {
  copy_axes(static_cast<const Element*>(from.data), static_cast<Element*>(to.data), from, to, 0);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DeviceId device) {
  return device.is_host() ? out << "cpu" : out << "cuda:" << device.ordinal;
}

Ints dense_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    strides[axis] = checked_mul(strides[axis + 1], std::max<int64_t>(shape[axis + 1], 1));
  }
  return strides;
}

Tensor Tensor::allocate(DType dtype, Ints shape, Block::Use use) {
  Tensor tensor = dense_at(nullptr, dtype, std::move(shape));
  const auto block = std::make_shared<Block>(tensor.byte_count(), use);
  tensor.data = block->data();
  tensor.owner = block;
  return tensor;
}

Tensor Tensor::dense_at(void* data, DType dtype, Ints shape, DeviceId device, std::shared_ptr<const void> owner) {
  Ints strides = dense_strides(shape);
  return {data, dtype, std::move(shape), std::move(strides), std::move(owner), device};
}

int64_t Tensor::element_count() const {
  int64_t count = 1;
  for (const int64_t size : shape) count = checked_mul(count, size);
  return count;
}

int64_t Tensor::byte_count() const { return checked_mul(element_count(), byte_size(dtype)); }

bool Tensor::is_dense() const {
  int64_t expected = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return element_count() == 0;
    expected *= shape[axis];
  }
  return true;
}

void copy(const Tensor& from, const Tensor& to) {
  ensure(from.dtype == to.dtype && from.shape == to.shape, "cannot copy ", from.shape, " to ", to.shape);
  if (from.is_dense() && to.is_dense()) {
    std::copy_n(static_cast<const std::byte*>(from.data), from.byte_count(), static_cast<std::byte*>(to.data));
    return;
  }
  switch (byte_size(from.dtype)) {
    case 1:
      return copy_as<uint8_t>(from, to);
    case 2:
      return copy_as<uint16_t>(from, to);
    case 4:
      return copy_as<uint32_t>(from, to);
    default:
      return copy_as<uint64_t>(from, to);
  }
}

Tensor densified(const Tensor& tensor) {
  if (tensor.is_dense()) return tensor;
  Tensor dense = Tensor::allocate(tensor.dtype, tensor.shape);
  copy(tensor, dense);
  return dense;
}

}  // namespace boxwright
