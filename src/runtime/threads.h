#pragma once

#include <cstddef>

#include "runtime/function_ref.h"

namespace boxwright {

constexpr int kMostThreads = 4096;

/// The CPUs that this process may use, or as many as its container's quota keeps busy.
int available_threads();

/// Runs `task` on a thread with a stack of `bytes`, waits for it, and rethrows what it threw.
void run_with_stack(size_t bytes, FunctionRef<void()> task);

}  // namespace boxwright
