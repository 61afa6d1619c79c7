#include "autodiff/pullback.h"

#include "autodiff/sweep.h"

namespace boxwright::autodiff {

Pullback::Pullback(Sweep& sweep, const Node& node, Value gradient)
    : b(sweep.b),
      node(node),

      gradient(b, gradient),
      sweep(sweep),
      first_new_node_(static_cast<int>(b.graph.nodes().size())) {}

bool Pullback::wants(size_t position) const {
  return position < node.operands.size() && sweep.is_active(node.operands[position]);
}

void Pullback::give(size_t position, Value gradient) { sweep.add(node.operands[position], gradient); }

void Pullback::give_scattered(size_t position, Value values, const Values& indices, bool from_end) {
  sweep.add_scattered(node.operands[position], values, indices, from_end);
}

void Pullback::as_if(Value formula) {
  sweep.add(formula, gradient);
  sweep.run(first_new_node_, formula->id + 1);
}

}  // namespace boxwright::autodiff
