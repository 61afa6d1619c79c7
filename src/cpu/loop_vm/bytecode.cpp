#include "cpu/loop_vm/bytecode.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "cpu/loop_vm/register_allocation.h"
#include "cpu/loop_vm/registers.h"
#include "ir/error.h"

namespace boxwright::cpu::vm {
namespace {

using loops::Instruction;

/// Whether `op` can leave the range of its narrow integer operands.
bool may_overflow(Op op) {
  return op != Op::minimum && op != Op::maximum && op != Op::where && op != Op::bit_and && op != Op::bit_or &&
         op != Op::bit_xor;
}

/// The fewest outer extents that settle the direct part of `address`.
int depth_of(const loops::Address& address, const loops::Loop& loop) {
  ensure(address.strides.size() == loop.extents.size(), "loop: an address needs one stride for each extent");
  auto depth = static_cast<int>(address.strides.size());
  while (depth > 0 && address.strides[depth - 1] == loop.zero) --depth;
  return depth;
}

/// Turns instructions into ops that each define a new value, and run no more often than their operands change.
class BytecodeCompiler {
 public:
  BytecodeCompiler(const loops::Loop& loop, int row_extents)
      : loop_(loop), code_{.extents = loop.extents, .row_extents = row_extents} {}

  Bytecode run() && {
    for (const Instruction& instruction : loop_.body) values_.push_back(lower(instruction));
    ensure(summand_.empty(), "loop: a counter has no sum");
    code_.result = for_each_element(value_of(loop_.result));
    const DType type = loop_.body[loop_.result].dtype;
    code_.output = &transfer_of(type);
    if (loop_.reduction) {
      code_.reduction = loop_.reduction;
      code_.fold = fold_of(loop_.reduction->op, type);
    } else {
      lower_store(type);
    }
    allocate_registers(std::move(definitions_), order_, code_);
    return std::move(code_);
  }

 private:
  int value_of(loops::Register name) const {
    ensure(name >= 0 && name < std::ssize(values_), "loop: register ", name, " is used before it is defined");
    return values_[name];
  }

  int emit(TileOp tile_op, DType type, Frequency frequency) {
    const auto value = static_cast<int>(definitions_.size());
    definitions_.push_back({std::move(tile_op), type, frequency});
    (frequency == Frequency::term ? summand_ : order_).push_back(value);
    return value;
  }

  int for_each_element(int value) {
    if (definitions_[value].frequency != Frequency::row) return value;
    if (const auto found = spreads_.find(value); found != spreads_.end()) return found->second;
    const DType held = register_dtype(definitions_[value].type);
    return spreads_[value] = emit({.kind = TileOp::Kind::spread, .transfer = &transfer_of(held), .operands = {value}},
                                  held, Frequency::element);
  }

  /// Emits an op at the frequency of its most frequent operand.
  int combine(TileOp tile_op, DType type) {
    Frequency frequency = Frequency::once;
    for (const int operand : tile_op.operands) frequency = std::max(frequency, definitions_[operand].frequency);
    for (int& operand : tile_op.operands) operand = frequency > Frequency::row ? for_each_element(operand) : operand;
    return emit(std::move(tile_op), type, frequency);
  }

  int compute(Pointwise kernel, std::vector<int> operands, DType type) {
    return kernel ? combine({.kernel = kernel, .operands = std::move(operands)}, type) : operands[0];
  }

  int fill(loops::Argument argument, DType type) {
    ensure(transfer_of(type).fill != nullptr, "loop: an argument cannot be ", type);
    if (const auto found = fills_.find({argument, type}); found != fills_.end()) return found->second;
    return fills_[{argument, type}] = emit(
               {.kind = TileOp::Kind::fill, .source = argument, .transfer = &transfer_of(type)}, type, Frequency::once);
  }

  int add_address(const loops::Address& address, int first, int last) {
    code_.addresses.push_back({address, first, last});
    return static_cast<int>(code_.addresses.size()) - 1;
  }

  int all_extents() const { return static_cast<int>(loop_.extents.size()); }

  int address_at(const loops::Address& address, Frequency frequency) {
    return add_address(address, 0, frequency == Frequency::row ? code_.row_extents : all_extents());
  }

  int address_within_row(const loops::Address& address) {
    return add_address(address, code_.row_extents, all_extents());
  }

  Frequency frequency_of(const loops::Address& address) const {
    return depth_of(address, loop_) <= code_.row_extents && code_.row_extents > 0 ? Frequency::row : Frequency::element;
  }

  bool picks_rows(const loops::Address& address) const {
    return code_.row_extents > 0 && address.indirect &&
           definitions_[value_of(*address.indirect)].frequency <= Frequency::row;
  }

  int offsets(const loops::Address& address, Frequency frequency) {
    const int direct =
        emit({.kind = TileOp::Kind::offsets, .address = address_at(address, frequency)}, DType::i64, frequency);
    if (!address.indirect) return direct;
    return compute(pointwise_kernel(Op::add, DType::i64), {direct, value_of(*address.indirect)}, DType::i64);
  }

  int lower(const Instruction& instruction) {
    switch (instruction.kind) {
      case Instruction::Kind::argument:
        return fill(instruction.argument, instruction.dtype);
      case Instruction::Kind::position:
        return offsets(instruction.address, frequency_of(instruction.address));
      case Instruction::Kind::load:
        return lower_load(instruction);
      case Instruction::Kind::index:
        return compute(index_kernel(instruction.from_end),
                       {value_of(instruction.operands.at(0)), fill(instruction.argument, DType::i64)}, DType::i64);
      case Instruction::Kind::counter:
        ensure(summand_.empty(), "loop: sums do not nest");
        return emit({.kind = TileOp::Kind::counter, .transfer = &transfer_of(DType::i64)}, DType::i64, Frequency::term);
      case Instruction::Kind::sum:
        return lower_sum(instruction);
      default:
        return lower_compute(instruction);
    }
  }

  int lower_load(const Instruction& instruction) {
    const loops::Address& address = instruction.address;
    const Frequency frequency = frequency_of(address);
    TileOp tile_op{
        .kind = TileOp::Kind::load, .source = instruction.buffer, .transfer = &transfer_of(instruction.dtype)};
    if (!address.indirect) {
      tile_op.address = address_at(address, frequency);
    } else if (frequency == Frequency::element && picks_rows(address)) {
      tile_op.kind = TileOp::Kind::gather_rows;
      tile_op.operands = {offsets(address, Frequency::row)};
      tile_op.address = address_within_row(address);
    } else {
      tile_op.kind = TileOp::Kind::gather;
      tile_op.operands = {offsets(address, frequency)};
      return combine(std::move(tile_op), instruction.dtype);
    }
    return emit(std::move(tile_op), instruction.dtype, frequency);
  }

  int lower_compute(const Instruction& instruction) {
    ensure(!instruction.operands.empty() && instruction.operands.size() <= 3, "loop: an op takes 1 to 3 operands");
    std::vector<int> operands(instruction.operands.size());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = value_of(instruction.operands[i]);
    const DType from = loop_.body[instruction.operands.back()].dtype;
    const DType to = instruction.dtype;
    const Pointwise kernel =
        instruction.op == Op::cast ? cast_kernel(from, to) : pointwise_kernel(instruction.op, from);
    const int value = compute(kernel, operands, to);
    return register_dtype(to) != to && may_overflow(instruction.op) ? compute(wrap_kernel(to), {value}, to) : value;
  }

  /// The total is a double, as that of a reduction is.
  int lower_sum(const Instruction& instruction) {
    const int term =
        compute(cast_kernel(instruction.dtype, DType::f64), {value_of(instruction.operands.at(0))}, DType::f64);
    const int addend = for_each_element(term);
    const auto span = static_cast<int>(summand_.size()) + 1;
    const int total = emit({.kind = TileOp::Kind::open_sum, .source = instruction.argument, .span = span}, DType::f64,
                           Frequency::element);
    emit({.kind = TileOp::Kind::close_sum,
          .source = instruction.argument,
          .span = span,
          .kernel = pointwise_kernel(Op::add, DType::f64),
          .operands = {total, addend}},
         DType::f64, Frequency::term);
    order_.insert(order_.end(), summand_.begin(), summand_.end());
    summand_.clear();
    return compute(cast_kernel(DType::f64, instruction.dtype), {total}, instruction.dtype);
  }

  void lower_store(DType type) {
    const loops::Address& address = loop_.store;
    code_.scatter = loop_.scatter;
    ensure(loop_.scatter || !address.indirect, "loop: only a scatter has an indirect store");
    ensure(!loop_.scatter || !loop_.scatter->accumulate || code_.output->add != nullptr, "loop: cannot add to ", type);
    const Frequency frequency = frequency_of(address);
    if (!address.indirect) {
      code_.store_address = address_at(address, Frequency::element);
    } else if (picks_rows(address)) {
      code_.store_offsets = offsets(address, Frequency::row);
      code_.store_address = address_within_row(address);
    } else {
      code_.store_offsets = offsets(address, frequency);
    }
  }

  const loops::Loop& loop_;
  Bytecode code_;
  std::vector<Definition> definitions_;
  std::vector<int> order_;    // In which the definitions run.
  std::vector<int> summand_;  // Those that depend on a counter wait for its sum, so that only they are repeated.
  std::vector<int> values_;   // For each instruction, the definition that holds its value.
  std::map<int, int> spreads_;
  std::map<std::pair<loops::Argument, DType>, int> fills_;
};

}  // namespace

std::vector<int> row_splits(const loops::Loop& loop) {
  const auto extents = static_cast<int>(loop.extents.size());
  std::set<int, std::greater<>> splits;
  std::vector<int> depths;
  for (const Instruction& instruction : loop.body) {
    int depth = instruction.kind == Instruction::Kind::counter ? extents : 0;
    if (instruction.kind == Instruction::Kind::load || instruction.kind == Instruction::Kind::position) {
      depth = std::max(depth_of(instruction.address, loop), 1);
    }
    for (const loops::Register operand : instruction.operands) depth = std::max(depth, depths.at(operand));
    if (instruction.address.indirect) depth = std::max(depth, depths.at(*instruction.address.indirect));
    depths.push_back(depth);
    if (!instruction.operands.empty() && depth > 0 && depth < extents) splits.insert(depth);
  }
  return {splits.begin(), splits.end()};
}

Bytecode to_bytecode(const loops::Loop& loop, int row_extents) { return BytecodeCompiler(loop, row_extents).run(); }

}  // namespace boxwright::cpu::vm
