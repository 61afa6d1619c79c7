#pragma once

#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace boxwright {

/// One call's use of a device whose memory the host cannot touch. Work runs there in order, some time after it is
/// given, and memory may be dropped as soon as the work that uses it has been given.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;

  /// Dense, and not initialised.
  virtual Tensor allocate(DType dtype, const Ints& shape) = 0;
  /// `tensor` itself if it is dense and on the device, and otherwise a copy that is.
  virtual Tensor resident(const Tensor& tensor) = 0;
  /// What `fingerprint` is to a tensor on the host, for each of these on the device.
  virtual std::vector<uint64_t> fingerprints(const std::vector<Tensor>& tensors) = 0;
};

}  // namespace boxwright
