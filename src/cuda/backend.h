#pragma once

#include <memory>

#include "cuda/gpu.h"
#include "lowering/backend.h"

namespace boxwright::cuda {

/// What its kernels and libraries can do.
const passes::Target& target();

/// Its programs run on a GpuDevice of the same GPU.
/// Without a `gpu` it only gives its passes, which tools can thus run anywhere.
SharedBackend backend(std::shared_ptr<Gpu> gpu);

}  // namespace boxwright::cuda
