// The steps of `if` and `map`, which are the same for every back end.
#pragma once

#include "lowering/lowering.h"
#include "runtime/program.h"

namespace boxwright {

class Backend;

/// `backend` lowers the task's regions.
Step region_step(Lowering& lowering, const loops::Task& task, const Backend& backend);

}  // namespace boxwright
