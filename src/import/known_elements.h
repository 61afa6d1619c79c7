#pragma once

#include <optional>

#include "ir/graph.h"

namespace boxwright::import {

/// The one element of `x` as an expression, if it was computed from sizes and small integers alone. Models pass their
/// sizes around in tensors, and a size that is read back must still be known to be that size.
std::optional<Expr> known_element(Value x);

}  // namespace boxwright::import
