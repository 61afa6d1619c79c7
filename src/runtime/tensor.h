#pragma once

#include <cstdint>
#include <memory>

#include "ir/type.h"
#include "runtime/memory.h"

namespace boxwright {

/// An array with any strides. The functions here take only those in host memory.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  Ints shape;
  Ints strides;                       // In elements.
  std::shared_ptr<const void> owner;  // Keeps `data` alive.
  bool on_device = false;

  /// Dense and zero.
  static Tensor allocate(DType dtype, Ints shape, Block::Use use = Block::Use::dense);

  int64_t element_count() const;
  bool is_dense() const;
};

Ints dense_strides(const Ints& shape);

/// The two have the same dtype and shape, and do not overlap.
void copy(const Tensor& from, const Tensor& to);

/// `tensor` itself if it is dense, and otherwise a dense copy.
Tensor densified(const Tensor& tensor);

}  // namespace boxwright
