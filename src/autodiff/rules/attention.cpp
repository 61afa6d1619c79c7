// Forward keeps no scores, so backward computes them again, for one layer at a time.
#include "autodiff/rules.h"

namespace boxwright::autodiff {

void add_attention_rules(Rules& rules) {
  rules[Op::attention] = [](Step& s) { s.as_if(attention_formula(s.b, s.node.operands, s.attributes)); };
}

}  // namespace boxwright::autodiff
