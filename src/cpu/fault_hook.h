#pragma once

#include <atomic>
#include <string>

#include "runtime/tensor.h"

namespace boxwright::cpu {

/// How the tests of the debugging tools plant a wrong kernel. In a program that is lowered while it is set, it sees
/// the first result of each kernel, and may change that. Nothing else sets it.
inline std::atomic<void (*)(const std::string& signature, const Tensor& result)> fault_hook = nullptr;

}  // namespace boxwright::cpu
