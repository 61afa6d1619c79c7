#pragma once

#include <optional>
#include <vector>

#include "cpu/loop_vm/fold.h"
#include "cpu/loop_vm/pointwise.h"
#include "cpu/loop_vm/transfer.h"
#include "loops/loop.h"

namespace boxwright::cpu::vm {

/// Writes one tile to register `target`.
struct TileOp {
  enum class Kind {
    fill,         // The number `source`.
    offsets,      // `address` itself.
    load,         // Input `source` at `address`.
    gather,       // Input `source` at the offsets in the first operand.
    gather_rows,  // Input `source` at `address` within each row, from the row's offset in the first operand.
    spread,       // The first operand, which has one element for each row, along those rows.
    compute,      // `kernel` on the operands.
    open_sum,     // Zeros. The next `span` ops run as many times as the number `source` says.
    counter,      // How many times they have run.
    close_sum,    // The last of those ops. It adds the second operand to the first in place, with `kernel`.
  };

  Kind kind = Kind::compute;
  int source = 0;
  int address = 0;
  int span = 0;
  const Transfer* transfer = nullptr;
  Pointwise kernel = nullptr;
  std::vector<int> operands;
  int target = 0;
};

/// The part of an address that extents [first, last) give. The offset goes with extent 0, and the indirect part has
/// become ops.
struct PartialAddress {
  loops::Address address;
  int first = 0;
  int last = 0;
};

struct Bytecode {
  std::vector<loops::Argument> extents;
  int row_extents = 0;  // How many of the outermost count rows. The others run along a row.
  std::vector<PartialAddress> addresses;
  std::vector<TileOp> prologue;  // The same for every tile.
  std::vector<TileOp> row_ops;   // The same along a row, so their registers have one element for each row.
  std::vector<TileOp> body;
  int registers = 0;

  int result = 0;
  const Transfer* output = nullptr;

  std::optional<loops::Reduction> reduction;
  Fold fold;

  // Without a reduction, the result goes to an address, to the offsets in a register, or to an address within each
  // row from the row's offset in a register.
  std::optional<int> store_address;
  std::optional<int> store_offsets;
  std::optional<loops::Scatter> scatter;
};

/// The numbers of outer extents that some of the loop's work depends on alone, largest first.
std::vector<int> row_splits(const loops::Loop& loop);

/// With `row_extents` of 0, all work is done for each element.
Bytecode to_bytecode(const loops::Loop& loop, int row_extents);

}  // namespace boxwright::cpu::vm
