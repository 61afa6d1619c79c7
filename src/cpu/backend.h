#pragma once

#include <functional>
#include <memory>
#include <string>

#include "lowering/backend.h"

namespace boxwright::cpu {

/// What its kernels can do, however loops are run.
const passes::Target& target();

/// Runs loops as bytecode, and so needs no compiler.
const SharedBackend& backend();

/// Compiles and loads C++ source, and gives the address of its `symbol`, which keeps the code loaded.
using CppCompiler = std::function<std::shared_ptr<const void>(const std::string& source, const char* symbol)>;

enum class Native {
  always,
  where_faster,  // By timing, in calls that have a Tuning.
};

/// Runs loops as native code.
SharedBackend native_backend(CppCompiler compiler, Native use);

}  // namespace boxwright::cpu
