#pragma once

#include <cmath>

#include "ir/term.h"

namespace boxwright::cuda {

/// `x` within the node's "clamp", if it has one.
inline Term within_clamp(Term x, const Attributes& attributes) {
  if (!attributes.has("clamp")) return x;
  const std::vector<double> range = attributes.reals("clamp");
  if (range[0] != -HUGE_VAL) x = x.at_least(range[0]);
  return range[1] != HUGE_VAL ? x.at_most(range[1]) : x;
}

}  // namespace boxwright::cuda
