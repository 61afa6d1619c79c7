// PyTorch's memory on the host: weights that are read where they lie, and results that it must own to resize them.
#pragma once

#include <map>

#include "bindings.h"
#include "runtime/tensor.h"

namespace boxwright::python {

/// The outputs of one call. It is made and dropped with the GIL held.
class HostResults {
 public:
  /// `allocate(dtype, shape, strides)` gives a PyTorch tensor that is not initialised, and its address.
  explicit HostResults(nb::handle allocate) : allocate_(allocate) {}

  /// May be called without the GIL. A large output is computed in such a tensor, and a small one is copied to one.
  Tensor allocate(DType dtype, Ints shape, Block::Use use);
  nb::object to_result(const Tensor& output);

 private:
  std::pair<nb::object, std::byte*> new_like(const Tensor& tensor) const;

  nb::handle allocate_;
  std::map<const void*, nb::object> results_;  // By address.
};

void bind_host_memory(nb::module_& module);

}  // namespace boxwright::python
