#include "loops/loop.h"

#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::loops {
namespace {

std::string text_of(const Address& address) {
  std::string text = join_text("a", address.offset);
  for (size_t axis = 0; axis < address.strides.size(); ++axis)
    text += join_text(" + a", address.strides[axis], "*i", axis);
  return address.indirect ? join_text(text, " + r", *address.indirect) : text;
}

std::string text_of(const Instruction& instruction) {
  std::string operands;
  for (const Register operand : instruction.operands) operands += join_text(operands.empty() ? "r" : ", r", operand);
  switch (instruction.kind) {
    case Instruction::Kind::argument:
      return join_text("a", instruction.argument);
    case Instruction::Kind::position:
      return text_of(instruction.address);
    case Instruction::Kind::load:
      return join_text("in", instruction.buffer, "[", text_of(instruction.address), "]");
    case Instruction::Kind::index:
      return join_text(instruction.from_end ? "index_from_end(" : "index(", operands, ", a", instruction.argument, ")");
    case Instruction::Kind::counter:
      return "counter";
    case Instruction::Kind::sum:
      return join_text("sum(", operands, " < a", instruction.argument, ")");
    default:
      return join_text(name_of(instruction.op), "(", operands, ")");
  }
}

}  // namespace

std::string to_text(const Loop& loop) {
  std::string text = "for";
  for (size_t axis = 0; axis < loop.extents.size(); ++axis)
    text += join_text(axis ? ", i" : " i", axis, " < a", loop.extents[axis]);
  text += "\n";
  for (size_t i = 0; i < loop.body.size(); ++i) {
    text += join_text("  r", i, ": ", loop.body[i].dtype, " = ", text_of(loop.body[i]), "\n");
  }
  if (const auto& fold = loop.reduction) {
    return text + join_text("  out = ", name_of(fold->op), "(r", loop.result, ") over i", fold->first, "..i",
                            fold->last, "\n");
  }
  const bool adds = loop.scatter && loop.scatter->accumulate;
  return text + join_text("  out[", text_of(loop.store), adds ? "] += r" : "] = r", loop.result, "\n");
}

}  // namespace boxwright::loops
