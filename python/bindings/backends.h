#pragma once

#include <memory>

#include "bindings.h"
#include "cpu/backend.h"
#include "cuda/gpu.h"

namespace boxwright::python {

/// What Python holds of a back end.
struct BackendHandle {
  SharedBackend backend = cpu::backend();
  std::shared_ptr<cuda::Gpu> gpu;  // If it is one's.
};

/// An object that any thread may drop.
std::shared_ptr<const nb::object> held(nb::object object);

}  // namespace boxwright::python
