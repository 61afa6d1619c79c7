#pragma once

#include <memory>

#include "cuda/gpu.h"
#include "runtime/program.h"

namespace boxwright::cuda {

/// Its programs must be called with a cuda::Call on the same GPU as their device.
SharedBackend backend(std::shared_ptr<Gpu> gpu);

}  // namespace boxwright::cuda
