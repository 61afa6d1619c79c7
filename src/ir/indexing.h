// Views as index arithmetic. Every view but a reshape that merges axes is affine, so loops never divide.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace boxwright {

bool is_affine_view(const Node& node);

/// The element of an affine view's operand that is its own element `index`.
Shape operand_index(const Node& view, const Shape& index);

Expr dot(const Shape& index, const Shape& strides);

/// Symbols for a loop's variables. Their ids are negative, apart from those of any graph.
Expr loop_variable(int64_t number);

/// An address that is affine in loop variables.
struct AffineParts {
  Expr offset;
  std::map<int64_t, Expr> strides;  // By the variable's number.
};

AffineParts affine_parts(const Expr& address);

/// Variables 0, 1, ... for the axes of `shape`, or 0 where the axis has size 1.
Shape index_variables(const Shape& shape);

}  // namespace boxwright
