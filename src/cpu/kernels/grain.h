#pragma once

#include <algorithm>
#include <cstdint>

namespace boxwright::cpu {

/// How many items to give a task if each touches `elements` values: some microseconds of work, to repay its hand-over.
constexpr int64_t grain_for(int64_t elements) {
  constexpr int64_t kTaskElements = 32768;
  return std::max<int64_t>(kTaskElements / std::max<int64_t>(elements, 1), 1);
}

}  // namespace boxwright::cpu
