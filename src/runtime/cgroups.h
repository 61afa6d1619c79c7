// What the process's control groups allow it. The tightest limit counts, from its own group up to the root.
#pragma once

#include <cstdint>
#include <optional>

namespace boxwright {

/// How many threads the CPU quota keeps busy, if there is one.
std::optional<int64_t> cpu_quota();

/// The bytes that the process can still touch. Linux grants more than that, and then kills whoever uses it.
int64_t bytes_available();

}  // namespace boxwright
