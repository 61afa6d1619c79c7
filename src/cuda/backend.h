#pragma once

#include <memory>

#include "cuda/gpu.h"
#include "runtime/program.h"

namespace boxwright::cuda {

/// Its programs run on a GpuDevice of the same GPU.
SharedBackend backend(std::shared_ptr<Gpu> gpu);

}  // namespace boxwright::cuda
