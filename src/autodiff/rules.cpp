#include "autodiff/rules.h"

namespace boxwright::autodiff {

const Rules& all_rules() {
  static const Rules rules = [] {
    Rules all;

    add_layer_rules(all);
    add_movement_rules(all);
    add_pointwise_rules(all);
    add_reduction_rules(all);
    add_resampling_rules(all);
    add_roi_rules(all);
    return all;
  }();
  return rules;
}

}  // namespace boxwright::autodiff
