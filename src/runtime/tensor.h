#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>

#include "ir/type.h"
#include "runtime/memory.h"

namespace boxwright {

/// Whose memory a tensor is in, or where a program runs.
struct DeviceId {
  enum class Kind { cpu, cuda };

  bool is_host() const { return kind == Kind::cpu; }
  bool operator==(const DeviceId&) const = default;

  Kind kind = Kind::cpu;
  int ordinal = 0;
};

std::ostream& operator<<(std::ostream& out, DeviceId device);

/// An array with any strides. `copy` and `densified` take only those in the host's memory.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  Ints shape;
  Ints strides;                       // In elements.
  std::shared_ptr<const void> owner;  // Keeps `data` alive.
  DeviceId device;

  /// Dense and zero, on the host.
  static Tensor allocate(DType dtype, Ints shape, Block::Use use = Block::Use::dense);
  /// Of memory that is already there.
  static Tensor dense_at(void* data, DType dtype, Ints shape, DeviceId device = {},
                         std::shared_ptr<const void> owner = nullptr);

  int64_t element_count() const;
  int64_t byte_count() const;  // If it were dense.
  bool is_dense() const;
};

Ints dense_strides(const Ints& shape);

/// The two have the same dtype and shape, and do not overlap.
void copy(const Tensor& from, const Tensor& to);

/// `tensor` itself if it is dense, and otherwise a dense copy.
Tensor densified(const Tensor& tensor);

}  // namespace boxwright
