#include "cpu/lowering/pitches.h"

#include "cpu/dense/conv.h"
#include "ir/ops.h"

namespace boxwright::cpu {

bool takes_pitch(const Node& node, int operand) {
  if (node.op != Op::conv && node.op != Op::int8_conv) return false;
  if (operand == 0)
    return node.op == Op::int8_conv || less_equal(kFewestPitchedChannels, node.operands[0].shape().back()).is_true();
  return operand == loops::kResult || (operand == 3 && ops::has_residual(node));
}

}  // namespace boxwright::cpu
