#include "runtime/device.h"

namespace boxwright {

Tensor Device::resident(Tensor tensor) {
  if (tensor.device == id && tensor.is_dense()) return tensor;
  Tensor dense = allocate(tensor.dtype, tensor.shape, {});
  copy(tensor, dense);
  return dense;
}

}  // namespace boxwright
