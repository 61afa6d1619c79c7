// PyTorch's memory on the host: weights that are read where they lie, and results that it must own to resize them.
#pragma once

#include <map>

#include "bindings.h"
#include "runtime/tensor.h"

namespace boxwright::python {

/// The outputs of one call. It is made and dropped with the GIL held.
class HostResults {
 public:
  /// `allocate(bytes)` gives a storage that is not initialised, and its address.
  explicit HostResults(nb::handle allocate) : allocate_(allocate) {}

  /// May be called without the GIL. A large output is computed in its storage, and a small one is copied there.
  Tensor allocate(DType dtype, Ints shape, Block::Use use);
  /// Its storage, dtype and shape.
  nb::object to_result(const Tensor& output);

 private:
  std::pair<nb::object, std::byte*> new_storage(int64_t bytes) const;

  nb::handle allocate_;
  std::map<const void*, nb::object> storages_;  // By address.
};

void bind_host_memory(nb::module_& module);

}  // namespace boxwright::python
