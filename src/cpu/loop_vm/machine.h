#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cpu/loop_vm/bytecode.h"
#include "cpu/loop_vm/walk.h"
#include "ir/number.h"
#include "runtime/workers.h"

namespace boxwright::cpu::vm {

/// Elements in a task: enough to repay running the prologue and waking a thread.
constexpr int64_t kTaskElements = 16384;

/// What one run of a loop shares among its workers.
class Launch {
 public:
  Launch(const Bytecode& code, std::span<const Number> arguments, std::span<const void* const> inputs);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  /// The product of extents [first, last).
  int64_t elements(size_t first, size_t last) const;

  const Bytecode& code;
  std::span<const Number> arguments;
  std::span<const void* const> inputs;
  int64_t size = 0;         // Of the whole iteration space.
  std::vector<Walk> walks;  // One for each address, unless the space is empty.

 private:
  Walk merge_axes(const loops::Address& address);

  std::vector<Axis> axes_;
};

/// The registers of one task, in its worker's scratch memory.
class Machine {
 public:
  /// Runs the prologue. `spare_bytes` more are set aside for the caller.
  Machine(const Launch& launch, Workers& workers, int worker, int64_t spare_bytes = 0);

  /// Runs the body on at most a tile, and returns the result. It is written to `preferred` if that saves a copy.
  const void* evaluate(Range range, void* preferred = nullptr);

  const void* contents(int name) const { return contents_[name]; }
  std::byte* spare() const { return spare_; }

 private:
  void execute(const Step& step, Range range, void* target);
  void* storage(int name) const;

  const Launch& launch_;
  std::byte* spare_;
  std::byte* tiles_;
  const void** contents_;  // Where each register's tile is: its own storage, an input or the output.
};

}  // namespace boxwright::cpu::vm
