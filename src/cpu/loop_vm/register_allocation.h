#pragma once

#include <vector>

#include "cpu/loop_vm/bytecode.h"
#include "ir/dtype.h"

namespace boxwright::cpu::vm {

/// How often a value changes: never, from row to row, from element to element, or with each term of a sum.
enum class Frequency { once, row, element, term };

/// An op whose operands are still positions in a list of definitions.
struct Definition {
  TileOp tile_op;
  DType type = DType::f32;
  Frequency frequency = Frequency::once;
};

/// Gives each definition a register and adds it to `code`, in `order`. The result and the store's offsets in `code`
/// change from definitions to registers too.
void allocate_registers(std::vector<Definition> definitions, const std::vector<int>& order, Bytecode& code);

}  // namespace boxwright::cpu::vm
