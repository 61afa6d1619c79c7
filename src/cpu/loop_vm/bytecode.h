#pragma once

#include <optional>
#include <vector>

#include "cpu/loop_vm/fold.h"
#include "cpu/loop_vm/pointwise.h"
#include "cpu/loop_vm/transfer.h"
#include "loops/loop.h"

namespace boxwright::cpu::vm {

/// Writes one tile to register `target`.
struct Step {
  enum class Kind {
    fill,     // The number `source`.
    offsets,  // `address` itself.
    load,     // Input `source` at `address`.
    gather,   // Input `source` at the offsets in the first operand.
    compute,  // `kernel` on the operands.
  };

  Kind kind = Kind::compute;
  int source = 0;
  int address = 0;
  const Transfer* transfer = nullptr;
  Pointwise kernel = nullptr;
  std::vector<int> operands;
  int target = 0;
};

struct Bytecode {
  std::vector<loops::Argument> extents;
  std::vector<loops::Address> addresses;  // Their indirect parts have become steps.
  std::vector<Step> prologue;             // The same for every tile. Their registers are never reused.
  std::vector<Step> body;
  int registers = 0;

  int result = 0;
  const Transfer* output = nullptr;

  // Where the result goes: to a reduction, else to the offsets in a register, else to an address.
  std::optional<loops::Reduction> reduction;
  Fold fold;
  std::optional<int> scatter_offsets;
  bool accumulate = false;
  int store_address = 0;
};

Bytecode to_bytecode(const loops::Loop& loop);

}  // namespace boxwright::cpu::vm
