#pragma once

#include <functional>
#include <map>
#include <optional>

#include "loops/schedule.h"

namespace boxwright::loops {

/// Builds one loop, by computing graph values at symbolic indices down to those that are in memory.
class LoopBuilder {
 public:
  /// Where a value is stored, or nothing if the loop should compute it.
  using Locate = std::function<std::optional<Location>(Value)>;

  /// Loops over `shape`, with its axes nested as `order` says, outermost first.
  LoopBuilder(const Shape& shape, Ints order, Locate locate);

  /// The position within `shape`.
  const Shape& index() const { return index_; }

  /// Element `index` of `value`, loaded if it is stored.
  Register read(Value value, const Shape& index);
  /// Element `index` of `value`, computed from its operands.
  Register compute(Value value, const Shape& index);
  /// The element of `x` that a gather or scatter `node` selects at `index`.
  Shape selected_index(const Node& node, const Values& indices, const Shape& index);

  Task store(const Node& node, Register result, int storage, const Expr& address);
  /// Writes to element `target` of a tensor with `strides`, as the scatter `node` does.
  Task scatter(const Node& node, Register result, const Location& tensor, const Shape& strides, const Shape& target);
  Task reduce(const Node& node, Register result, int storage, Reduction reduction);

 private:
  Argument argument(const Expr& e);
  Register emit(Instruction instruction);
  Register number(const Expr& e, DType dtype);
  Register integer_op(Op op, Register a, Register b);
  Register position(const Expr& at);
  Address address(const Expr& at);
  Expr variable_of(Register value) const;
  Register inner_sum(const Node& node, Shape index);

  Ints order_;
  Locate locate_;
  Shape index_;
  BoundLoop bound_;
  std::vector<Location> inputs_;
  std::map<std::pair<Value, Shape>, Register> known_;
};

}  // namespace boxwright::loops
