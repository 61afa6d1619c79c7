#pragma once

#include <vector>

#include "ir/ops.h"
#include "ir/term.h"

namespace boxwright::autodiff {

class Sweep;

/// One node being differentiated. Its rule pulls the gradient of the first result back to the operands.
///
/// A rule may read any value of the forward graph. Forward then keeps it, or backward computes it again.
class Pullback {
 public:
  Pullback(Sweep& sweep, const Node& node, Value gradient);

  Term operand(size_t position) const { return {b, node.operands[position]}; }
  Term result(int position = 0) const { return {b, node.result(position)}; }

  /// Whether there is such an operand, and a gradient of it would be used.
  bool wants(size_t position) const;
  /// Adds to an operand's gradient, if it is wanted.
  void give(size_t position, Value gradient);
  /// As `give`, for a gradient that is zero but for `values` at `indices`.
  void give_scattered(size_t position, Value values, const Values& indices, bool from_end = false);
  /// Differentiates `formula` in the node's place. The rule has built it from the operands, and it equals the result.
  void as_if(Value formula);

  Builder& b;
  const Node& node;

  Term gradient;
  Sweep& sweep;

 private:
  int first_new_node_;
};

}  // namespace boxwright::autodiff
