#include "runtime/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <string_view>

#include "ir/checked.h"

namespace boxwright {
namespace {

constexpr int64_t kHashedWholeBytes = 16384;
constexpr int64_t kSamples = 64;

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

int64_t offset_of(const Tensor& tensor, int64_t position) {
  int64_t offset = 0;
  for (int64_t axis = std::ssize(tensor.shape) - 1; axis >= 0; --axis) {
    offset += position % tensor.shape[axis] * tensor.strides[axis];
    position /= tensor.shape[axis];
  }
  return offset;
}

}  // namespace

Ints dense_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    strides[axis] = checked_mul(strides[axis + 1], std::max<int64_t>(shape[axis + 1], 1));
  }
  return strides;
}

Tensor Tensor::allocate(DType dtype, Ints shape, Block::Use use) {
  Tensor tensor{.dtype = dtype, .shape = std::move(shape)};
  tensor.strides = dense_strides(tensor.shape);
  const auto block = std::make_shared<Block>(checked_mul(tensor.element_count(), byte_size(dtype)), use);
  tensor.data = block->data();
  tensor.owner = block;
  return tensor;
}

int64_t Tensor::element_count() const {
  int64_t count = 1;
  for (const int64_t size : shape) count = checked_mul(count, size);
  return count;
}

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

uint64_t fingerprint(const Tensor& tensor) {
  const int64_t count = tensor.element_count();
  const int64_t width = byte_size(tensor.dtype);
  const auto* bytes = static_cast<const char*>(tensor.data);
  const std::hash<std::string_view> hash;
  if (count * width <= kHashedWholeBytes) {
    if (!tensor.is_dense()) return fingerprint(densified(tensor));
    return hash({bytes, static_cast<size_t>(count * width)});
  }

  // The first and last elements, and one from each equal share between. The place in a share varies, since an even
  // spacing could land on the same filter tap every time.
  std::array<int64_t, kSamples + 2> positions{0, count - 1};
  const int64_t share = count / kSamples;
  for (int64_t i = 0; i < kSamples; ++i) positions[i + 2] = i * share + i * 2654435761 % share;
  if (!tensor.is_dense()) {
    for (int64_t& position : positions) position = offset_of(tensor, position);
  }
  for (const int64_t position : positions) __builtin_prefetch(bytes + position * width);
  std::array<char, positions.size() * sizeof(int64_t)> samples{};
  for (size_t i = 0; i < positions.size(); ++i) std::memcpy(&samples[i * width], bytes + positions[i] * width, width);
  return hash({samples.data(), positions.size() * width});
}

}  // namespace boxwright
