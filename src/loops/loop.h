// The loop IR: one perfect loop nest around straight-line code, for pointwise, gather, scatter and reduction work.
// It names no target and no size: extents, strides and scalars are arguments, so one loop serves every shape.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/dtype.h"
#include "ir/op.h"

namespace boxwright::loops {

using Argument = int;  // An index into the numbers that a loop is run with.
using Register = int;  // An index into Loop::body: every instruction defines one value.

/// offset + Σ strides[d] · position[d] + indirect, in elements. Strides may be zero or negative.
struct Address {
  Argument offset = 0;
  std::vector<Argument> strides;     // One for each extent.
  std::optional<Register> indirect;  // An int64 value.
};

struct Instruction {
  enum class Kind {
    argument,  // `argument` as `dtype`. The number is a double for float dtypes, and otherwise an integer.
    position,  // `address` itself, as int64. It has no indirect part.
    load,      // inputs[buffer][address], whose elements are `dtype`.
    compute,   // The pointwise `op` on `operands`.
    index,     // The int64 operand as an index into an axis of size `argument`; out of range is an input error.
    counter,   // An int64 that counts the terms of the next `sum`. What depends on it serves only that sum.
    sum,  // The float operands[0], added up as the counter operands[1] goes from 0 to `argument`. Sums do not nest.
  };

  Kind kind = Kind::argument;
  DType dtype = DType::f32;  // Of the result. Values are rounded or wrapped to it after every instruction.
  Op op = Op::add;
  std::vector<Register> operands;
  Argument argument = 0;
  int buffer = 0;
  Address address;
  bool from_end = true;  // For `index`: whether a negative index counts from the end, or is out of range.
};

/// Folds `result` over extents [first, last). Argmax and argmin give the row-major position within those extents.
struct Reduction {
  Op op = Op::reduce_sum;
  int first = 0;
  int last = 0;
};

/// A store that may name an element many times. The last write wins, or with `accumulate` they are added in order.
struct Scatter {
  bool accumulate = false;
  std::vector<int> apart;  // Extents, ascending. Positions that differ in one of them never name the same element.
};

/// For each position within `extents`, in row-major order: run `body`, then output[store] = result.
///
/// Unless it is a scatter, `store` has no indirect part and names each element at most once. A reduction ignores
/// `store`: its output is dense and row-major over the remaining extents, with the dtype of `result`, or int64 for
/// argmax and argmin.
struct Loop {
  std::vector<Argument> extents;  // None for a single element.
  std::vector<Instruction> body;
  Register result = 0;
  Address store;
  std::optional<Scatter> scatter;
  std::optional<Reduction> reduction;
  std::optional<Argument> zero;  // One that is always 0. As a stride, it tells what does not vary along an extent.
};

std::string to_text(const Loop& loop);

}  // namespace boxwright::loops
