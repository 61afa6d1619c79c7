#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/number.h"
#include "loops/loop.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

namespace vm {
struct Bytecode;
}

/// A loop as register bytecode, run over tiles on precompiled SIMD micro-kernels. Immutable: threads may share it.
class CompiledLoop {
 public:
  /// float16 and bfloat16 values can only be moved, and cast to and from float32.
  explicit CompiledLoop(const loops::Loop& loop);

  /// `output` may be an input that is loaded only at the address being stored; otherwise they must not overlap.
  void run(std::span<const Number> arguments, std::span<const void* const> inputs, void* output,
           Workers& workers) const;

 private:
  /// One for each way to cut the loop into rows, shortest rows first, and then one without rows.
  std::shared_ptr<const std::vector<vm::Bytecode>> versions_;
};

}  // namespace boxwright::cpu
