#include "cpu/loop_vm/bytecode.h"

#include <algorithm>
#include <utility>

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

/// Turns instructions into steps that each define a new value, and then packs those values into registers.
class Lowering {
 public:
  explicit Lowering(const loops::Loop& loop) : loop_(loop) {}

  Bytecode run() && {
    for (const Instruction& instruction : loop_.body) values_.push_back(lower(instruction));
    code_.extents = loop_.extents;
    code_.result = value_of(loop_.result);
    const DType type = loop_.body[loop_.result].dtype;
    code_.output = &transfer_of(type);
    if (loop_.reduction) {
      code_.reduction = loop_.reduction;
      code_.fold = fold_of(loop_.reduction->op, type);
    } else if (loop_.store.indirect || loop_.accumulate) {
      ensure(!loop_.accumulate || code_.output->scatter_add != nullptr, "loop: cannot add to ", type);
      code_.scatter_offsets = offsets(loop_.store);
      code_.accumulate = loop_.accumulate;
    } else {
      code_.store_address = add_address(loop_.store);
    }
    assign_registers();
    return std::move(code_);
  }

 private:
  int value_of(loops::Register name) const {
    ensure(name >= 0 && name < std::ssize(values_), "loop: register ", name, " is used before it is defined");
    return values_[name];
  }

  int emit(Step step) {
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  int compute(Pointwise kernel, std::vector<int> operands) {
    return emit({.kernel = kernel, .operands = std::move(operands)});
  }

  int fill(loops::Argument argument, DType type) {
    ensure(transfer_of(type).fill != nullptr, "loop: an argument cannot be ", type);
    return emit({.kind = Step::Kind::fill, .source = argument, .transfer = &transfer_of(type)});
  }

  int add_address(const loops::Address& address) {
    ensure(address.strides.size() == loop_.extents.size(), "loop: an address needs one stride for each extent");
    code_.addresses.push_back(address);
    return static_cast<int>(code_.addresses.size()) - 1;
  }

  int offsets(const loops::Address& address) {
    const int direct = emit({.kind = Step::Kind::offsets, .address = add_address(address)});
    if (!address.indirect) return direct;
    return compute(pointwise_kernel(Op::add, DType::i64), {direct, value_of(*address.indirect)});
  }

  int lower(const Instruction& instruction) {
    const Transfer* transfer = &transfer_of(instruction.dtype);
    switch (instruction.kind) {
      case Instruction::Kind::argument:
        return fill(instruction.argument, instruction.dtype);
      case Instruction::Kind::position:
        return offsets(instruction.address);
      case Instruction::Kind::load: {
        Step step{.kind = Step::Kind::load, .source = instruction.buffer, .transfer = transfer};
        if (instruction.address.indirect) {
          step.kind = Step::Kind::gather;
          step.operands = {offsets(instruction.address)};
        } else {
          step.address = add_address(instruction.address);
        }
        return emit(std::move(step));
      }
      case Instruction::Kind::index:
        return compute(index_kernel(instruction.from_end),
                       {value_of(instruction.operands.at(0)), fill(instruction.argument, DType::i64)});
      default:
        return lower_compute(instruction);
    }
  }

  int lower_compute(const Instruction& instruction) {
    ensure(!instruction.operands.empty() && instruction.operands.size() <= 3, "loop: an op takes 1 to 3 operands");
    std::vector<int> operands(instruction.operands.size());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = value_of(instruction.operands[i]);
    const DType from = loop_.body[instruction.operands.back()].dtype;
    const DType to = instruction.dtype;
    const Pointwise kernel =
        instruction.op == Op::cast ? cast_kernel(from, to) : pointwise_kernel(instruction.op, from);
    const int value = kernel ? compute(kernel, operands) : operands[0];
    return register_dtype(to) != to && may_overflow(instruction.op) ? compute(wrap_kernel(to), {value}) : value;
  }

  void assign_registers() {
    const int count = static_cast<int>(steps_.size());
    std::vector<bool> invariant(count);
    std::vector<int> last_use(count);
    for (int value = 0; value < count; ++value) {
      const Step& step = steps_[value];
      invariant[value] = step.kind == Step::Kind::fill ||
                         (step.kind == Step::Kind::compute &&
                          std::all_of(step.operands.begin(), step.operands.end(), [&](int v) { return invariant[v]; }));
      for (const int operand : step.operands) last_use[operand] = value;
    }
    last_use[code_.result] = count;
    if (code_.scatter_offsets) last_use[*code_.scatter_offsets] = count;

    std::vector<int> register_of(count);
    std::vector<int> unused;
    for (int value = 0; value < count; ++value) {
      Step& step = steps_[value];
      // The target is taken before the operands are released, as their elements may differ in size.
      if (invariant[value] || unused.empty()) unused.push_back(code_.registers++);
      step.target = register_of[value] = unused.back();
      unused.pop_back();
      for (int& operand : step.operands) {
        if (!invariant[operand] && last_use[operand] == value) {
          unused.push_back(register_of[operand]);
          last_use[operand] = count;  // A step may name an operand twice.
        }
        operand = register_of[operand];
      }
      (invariant[value] ? code_.prologue : code_.body).push_back(std::move(step));
    }
    code_.result = register_of[code_.result];
    if (code_.scatter_offsets) code_.scatter_offsets = register_of[*code_.scatter_offsets];
  }

  const loops::Loop& loop_;
  Bytecode code_;
  std::vector<Step> steps_;
  std::vector<int> values_;  // For each instruction, the step that holds its value.
};

}  // namespace

Bytecode to_bytecode(const loops::Loop& loop) { return Lowering(loop).run(); }

}  // namespace boxwright::cpu::vm
