#include "ir/indexing.h"

#include <algorithm>
#include <numeric>

#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/polynomial.h"

namespace boxwright {

bool is_affine_view(const Node& node) {
  return has_trait(node.op, kView) &&
         (node.op != Op::reshape || split_counts(node.operands[0].shape(), node.types[0].shape));
}

Shape operand_index(const Node& view, const Shape& index) {
  const Shape& from = view.operands[0].shape();
  const Shape& to = view.types[0].shape;
  if (view.op == Op::permute) return permuted(index, inverse_order(view.as<ops::Permute>().order));

  Shape result = index;
  if (view.op == Op::slice) {
    const auto& slice = view.as<ops::Slice>();
    result[slice.axis] = slice.start + index[slice.axis] * slice.step;
  } else if (view.op == Op::expand) {
    for (size_t axis = 0; axis < from.size(); ++axis) result[axis] = from[axis] == 1 ? 0 : index[axis];
  } else {
    const Ints pieces = non_unit_axes(to);
    const Ints counts = split_counts(from, to).value();
    result.assign(from.size(), 0);
    for (size_t axis = 0, next = 0; axis < from.size(); ++axis) {
      for (int64_t i = 0; i < counts[axis]; ++i, ++next)
        result[axis] = result[axis] * to[pieces[next]] + index[pieces[next]];
    }
  }
  return result;
}

Expr dot(const Shape& index, const Shape& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), Expr(0));
}

Expr loop_variable(int64_t number) { return Expr::size_symbol(-1 - number); }

AffineParts affine_parts(const Expr& address) {
  Polynomial offset;
  std::map<int64_t, Polynomial> strides;
  const Polynomial whole(address);
  for (const auto& [monomial, coefficient] : whole.terms()) {
    // Symbols sort first, by id, so a loop variable leads its term.
    if (!monomial.empty() && monomial[0].is_symbol() && monomial[0]->number.i < 0) {
      strides[-1 - monomial[0]->number.i].add(tail(monomial, 1), coefficient);
    } else {
      offset.add(monomial, coefficient);
    }
  }
  AffineParts parts{offset.to_expr()};
  for (const auto& [number, stride] : strides) parts.strides.emplace(number, stride.to_expr());
  return parts;
}

Shape index_variables(const Shape& shape) {
  Shape index(shape.size(), 0);
  for (const int64_t axis : non_unit_axes(shape)) index[axis] = loop_variable(axis);
  return index;
}

}  // namespace boxwright
