#pragma once

#include <map>
#include <optional>
#include <vector>

#include "autodiff/activity.h"
#include "ir/builder.h"
#include "ir/ops.h"

namespace boxwright::autodiff {

/// Reverse-mode differentiation: walks a graph backwards, and appends to it what computes each value's gradient.
class Sweep {
 public:
  Sweep(Builder& builder, Sources sources, const Ints& wanted)
      : b(builder), activity_(builder.graph, sources, wanted) {}

  bool is_active(Value value) { return activity_.is_active(value); }

  // These add to the gradient of `value`, if it is active.
  void add(Value value, Value gradient);
  void add_scattered(Value value, Value values, const Values& indices, bool from_end);
  /// `gradient` is that of `slice`, and the operand's is zero elsewhere.
  void add_sliced(const Node& slice, Value gradient);
  /// A convolution's weight. The layers of a head, which follow each other, share one kernel call.
  void add_to_filters(Value weight, Value input, Value gradient, const ops::ConvWeightGradient& layer);

  /// Differentiates the nodes with ids in [first, last), from the last.
  void run(int first, int last);
  /// The sum of all that was added, unless nothing was.
  std::optional<Value> take(Value value);

  Builder& b;

 private:
  struct Piece {
    const Node* slice;
    Value gradient;
  };
  struct Filters {
    Value weight;
    Attributes attributes;
    Values pairs;
  };

  void add_pieces(Value value);
  void finish_filters();

  Activity activity_;
  std::map<Value, Value> sums_;
  std::map<Value, std::vector<Piece>> pieces_;  // Of slices that do not overlap, and are not in the sum yet.
  std::optional<Filters> filters_;
};

}  // namespace boxwright::autodiff
