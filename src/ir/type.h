#pragma once

#include <iosfwd>
#include <vector>

#include "ir/dtype.h"
#include "ir/expr.h"

namespace boxwright {

using Shape = std::vector<Expr>;
using Ints = std::vector<int64_t>;

/// A value has no strides: where one is stored, it is dense and row-major. Layout is spelled out with `permute`.
struct Type {
  DType dtype = DType::f32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

Expr element_count(const Shape& shape);
Shape row_major_strides(const Shape& shape);
bool is_static(const Shape& shape);
/// Of a shape that is static.
Ints static_sizes(const Shape& shape);

/// The axes of `shape` whose size is not the constant 1.
Ints non_unit_axes(const Shape& shape);

/// Whether a reshape only adds and removes axes of size 1.
bool differ_only_in_unit_axes(const Shape& a, const Shape& b);

/// For each axis of `from`, how many axes of `to` it becomes, if reshaping splits axes and merges none.
/// Axes of size 1 are not counted on either side.
std::optional<Ints> split_counts(const Shape& from, const Shape& to);

/// The type of the expression that holds one element of `dtype`.
ExprType scalar_type(DType dtype);

/// result[i] = items[order[i]]
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int64_t axis : order) result.push_back(items[axis]);
  return result;
}

/// [begin, end)
Ints axis_range(int64_t begin, int64_t end);
Ints inverse_order(const Ints& order);

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// items[begin:end]
template <class T>
std::vector<T> part(const std::vector<T>& items, int64_t begin, int64_t end) {
  return {items.begin() + begin, items.begin() + end};
}

template <class T>
std::vector<T> tail(const std::vector<T>& items, int64_t begin) {
  return part(items, begin, std::ssize(items));
}

std::ostream& operator<<(std::ostream& out, const Type& type);

}  // namespace boxwright
