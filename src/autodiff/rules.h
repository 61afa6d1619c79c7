// The table of derivatives: one rule for each primitive that a gradient can pass through.
// An op without a rule is differentiated through its formula.
#pragma once

#include <map>

#include "autodiff/pullback.h"
#include "ir/formulas.h"

namespace boxwright::autodiff {

using Rule = void (*)(Pullback&);
using Rules = std::map<Op, Rule>;

const Rules& all_rules();

void add_layer_rules(Rules& rules);
void add_movement_rules(Rules& rules);
void add_pointwise_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
void add_resampling_rules(Rules& rules);
void add_roi_rules(Rules& rules);

}  // namespace boxwright::autodiff
