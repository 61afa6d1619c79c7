// The groups of rules that add_detection_rules includes.
#pragma once

#include "import/rules.h"

namespace boxwright::import {

void add_rotated_box_rules(Rules& rules);
void add_sampling_rules(Rules& rules);

/// Coordinates and scores are float32 whatever the precision of the features.
inline Value widened(Call& c, Value x) { return is_half(x.dtype()) ? c.carried_as(x, DType::f32) : x; }

}  // namespace boxwright::import
