// Backward differentiates a rule's formula. These give a formula eager's gradient where it has another: at ties, at
// singular points, or from a branch that is not taken. None changes a value, or a capture that is not differentiable.
#pragma once

#include <initializer_list>

#include "import/call.h"

namespace boxwright::import {

/// `x`, whose gradient is zero where `open` is false, even if NaN arrives there.
Term gated(Call& c, Value x, Value open);

/// `value`, which gives `x` a gradient of zeros rather than none. An optimiser tells the two apart.
Term with_zero_gradient(Call& c, Value value, Value x);

/// The derivative of a pointwise result by one operand.
struct Slope {
  Value operand;
  Value slope;
};

Term with_slopes(Call& c, Value value, std::initializer_list<Slope> slopes);

/// `value`, with its gradient sent to the element of `x` that `index` names along `axis`. All have one rank.
Value sent_to_index(Call& c, Value value, Value x, int64_t axis, Value index);

}  // namespace boxwright::import
