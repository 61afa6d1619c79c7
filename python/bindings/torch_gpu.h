#pragma once

#include "backends.h"
#include "cuda/call.h"

namespace boxwright::python {

/// A call on a GPU, with PyTorch's stream, allocator and libraries. `host` is a boxwright._engine.cuda.host.Host.
///
/// It holds the GIL but while it waits, since it needs Python for every buffer.
class TorchCall : public cuda::Call {
 public:
  explicit TorchCall(nb::handle host);

  Tensor allocate(DType dtype, const Ints& shape) override;
  Tensor resident(const Tensor& tensor) override;
  Tensor compute(const std::string& function, const Tensor& a, const Tensor& b, const Ints& settings,
                 const Ints& shape) override;
  void block(FunctionRef<void()> waiting) override;

  nb::object to_capsule(const Tensor& tensor) const;
  /// The PyTorch tensor that owns an output, and the shape that it should have.
  static nb::object to_result(const Tensor& output);

 private:
  nb::handle host_;
  int ordinal_;
};

}  // namespace boxwright::python
