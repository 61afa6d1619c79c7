// Following axes through views.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace boxwright::passes {

/// Axes before a reshape, and the axes after it that hold the same elements.
struct AxisGroup {
  Ints from;
  Ints to;
};

/// A reshape in its smallest groups, in order and without the axes of size 1. Nothing if the sizes do not show them.
std::optional<std::vector<AxisGroup>> regrouping(const Shape& from, const Shape& to);

/// The axis of its operand that `axis` of a reshape, a permute or an expand is, if the view leaves that one whole.
std::optional<int64_t> source_axis(Value view, int64_t axis);

/// `x` with size 1 along `axis`, if its views show that it only repeats itself there.
std::optional<Value> thinned(Builder& b, Value x, int64_t axis);

/// Where the elements of a chain of views lie in the dense tensor beneath it.
struct StridedView {
  struct Run {
    Expr size;
    Expr stride;

    bool operator==(const Run&) const = default;
  };

  Value base;
  Expr offset;
  std::vector<std::vector<Run>> axes;  // The runs that were merged into each, from the outermost. None has size 1.
};

/// The base is the lowest value that the chain can be followed to, which may be `x` itself.
StridedView strided_view(Value x);

/// Whether the view is all of its base, with every element in its place.
bool is_whole_and_in_order(const StridedView& view);

}  // namespace boxwright::passes
