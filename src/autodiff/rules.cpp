#include "autodiff/rules.h"

namespace boxwright::autodiff {

const Rules& all_rules() {
  static const Rules rules = [] {
    Rules all;
    add_attention_rules(all);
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

Value summed(Builder& b, Value x, const Ints& axes) {
  return axes.empty() ? x : b.add(Op::reduce_sum, {x}, {{"axes", axes}});
}

Term spread(Builder& b, Value x, const Ints& axes, const Shape& shape) {
  Shape thin = shape;
  for (const int64_t axis : axes) thin[axis] = 1;
  return {b, b.expand(b.reshape(x, thin), shape)};
}

}  // namespace boxwright::autodiff
