// Pieces of graph that both derivatives and back ends build.
#pragma once

#include "ir/term.h"

namespace boxwright {

Value summed(Builder& b, Value x, const Ints& axes);

/// `x`, which lacks `axes`, repeated along them to fill `shape`.
Term spread(Builder& b, Value x, const Ints& axes, const Shape& shape);

/// What an attention node computes, from two products and a softmax.
Value attention_formula(Builder& b, const Values& operands, const Attributes& attributes);

}  // namespace boxwright
