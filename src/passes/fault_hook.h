#pragma once

#include <atomic>
#include <string_view>

#include "ir/graph.h"

namespace boxwright::passes {

/// How the tests of the debugging tools plant a bad rewrite: it sees what each pass made of a graph, and may change
/// that. Nothing else sets it.
inline std::atomic<void (*)(std::string_view pass, const Graph& before, Graph& after)> fault_hook = nullptr;

}  // namespace boxwright::passes
