// The micro-kernels that move tiles between registers and memory.
#pragma once

#include <cstdint>

#include "cpu/loop_vm/walk.h"
#include "ir/dtype.h"
#include "ir/number.h"

namespace boxwright::cpu::vm {

/// The moves of one dtype. Each widens or narrows between the register's type and memory's.
/// The half types have no `fill`, `add` or `scatter_add`.
struct Transfer {
  using Scatter = void (*)(const void* tile, void* memory, const int64_t* offsets, int64_t count);

  int64_t bytes = 0;       // Of an element in memory.
  int64_t held_bytes = 0;  // Of one in a register.
  bool verbatim = true;    // Whether memory can serve as a register.
  void (*fill)(void* tile, Number value, int64_t count) = nullptr;
  void (*load)(void* tile, const void* memory, const Walk& walk, Range range) = nullptr;
  /// block[r * pitch + c] = memory[r + c * columns.stride]
  void (*transpose)(void* block, int64_t pitch, const void* memory, int64_t rows, Axis columns) = nullptr;
  void (*store)(const void* tile, void* memory, const Walk& walk, Range range) = nullptr;
  void (*add)(const void* tile, void* memory, const Walk& walk, Range range) = nullptr;
  void (*gather)(void* tile, const void* memory, const int64_t* offsets, int64_t count) = nullptr;
  Scatter scatter = nullptr;
  Scatter scatter_add = nullptr;
};

const Transfer& transfer_of(DType type);

/// Writes the offsets themselves.
void list_offsets(int64_t* tile, const Walk& walk, Range range);

}  // namespace boxwright::cpu::vm
