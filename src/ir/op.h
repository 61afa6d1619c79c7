#pragma once

#include <cstdint>

#include "op_list.h"

namespace boxwright {

/// The primitives. Each is declared in a header of ir/ops, from which the build makes the list.
enum class Op : uint8_t {
#define BOXWRIGHT_ENUMERATOR(name) name,
  BOXWRIGHT_FOR_EACH_OP(BOXWRIGHT_ENUMERATOR)
#undef BOXWRIGHT_ENUMERATOR
};

/// What passes may assume of an op, so that none has to list names.
enum Trait : unsigned {
  kPointwise = 1U << 0,  // Element i of the result depends on element i of each operand.
  kView = 1U << 1,       // Picks elements of its one operand by index arithmetic.
  kReduction = 1U << 2,  // Removes some axes of its one operand.
  kInLoops = 1U << 3,    // Is computed by the loop IR, as the three above are.
  kKernel = 1U << 4,     // Is computed by a kernel of its own, or else by its formula.
  kEffect = 1U << 5,     // Runs, in order, whether or not anything uses it.
  kAffine = 1U << 6,     // Operands are (x, weight, bias), and the result is linear in both, by its last axis.
  kResidual = 1U << 7,   // Adds an optional fourth operand to the result, and its epilogue may have an activation.
  kClamp = 1U << 8,      // Its epilogue may have a clamp.
  kCostly = 1U << 9,     // A pointwise op that is not worth computing twice.
  kUnsaved = 1U << 10,   // No file holds it. If it has a formula, that is saved in its place.
};

}  // namespace boxwright
