#include "cpu/loop_vm/register_allocation.h"

#include <algorithm>
#include <utility>

namespace boxwright::cpu::vm {
namespace {

/// For each definition, the place in `order` after which its register is free. That is never, and so `order.size()`,
/// for those that must last from tile to tile, or until the tile is stored.
std::vector<int64_t> last_uses(const std::vector<Definition>& definitions, const std::vector<int>& order,
                               const Bytecode& code) {
  const int64_t never = std::ssize(order);
  std::vector<int64_t> last(definitions.size());
  int64_t end_of_sum = 0;
  for (int64_t at = 0; at < never; ++at) {
    const auto& [tile_op, type, frequency] = definitions[order[at]];
    last[order[at]] = frequency == Frequency::once ? never : at;
    if (tile_op.kind == TileOp::Kind::open_sum) end_of_sum = at + tile_op.span;
    for (const int operand : tile_op.operands) {
      int64_t needed = at;
      if (definitions[operand].frequency != frequency)
        needed = definitions[operand].frequency == Frequency::element ? end_of_sum : never;
      last[operand] = std::max(last[operand], needed);
    }
  }
  last[code.result] = never;
  if (code.store_offsets) last[*code.store_offsets] = never;
  return last;
}

}  // namespace

void allocate_registers(std::vector<Definition> definitions, const std::vector<int>& order, Bytecode& code) {
  const std::vector<int64_t> last = last_uses(definitions, order, code);
  std::vector<int> register_of(definitions.size());
  std::vector<std::vector<int>> freed_after(order.size() + 1);
  std::vector<int> unused;
  for (int64_t at = 0; at < std::ssize(order); ++at) {
    const int value = order[at];
    auto& [tile_op, type, frequency] = definitions[value];
    // The target is taken before the operands are released, as their elements may differ in size.
    const bool outlives_tile = frequency <= Frequency::row && last[value] == std::ssize(order);
    if (outlives_tile || unused.empty()) unused.push_back(code.registers++);
    tile_op.target = register_of[value] = unused.back();
    unused.pop_back();
    freed_after[last[value]].push_back(tile_op.target);
    unused.insert(unused.end(), freed_after[at].begin(), freed_after[at].end());

    for (int& operand : tile_op.operands) operand = register_of[operand];
    std::vector<TileOp>& ops = frequency == Frequency::row ? code.row_ops : code.body;
    (frequency == Frequency::once ? code.prologue : ops).push_back(std::move(tile_op));
  }
  code.result = register_of[code.result];
  if (code.store_offsets) code.store_offsets = register_of[*code.store_offsets];
}

}  // namespace boxwright::cpu::vm
