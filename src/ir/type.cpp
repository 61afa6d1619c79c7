#include "ir/type.h"

#include <algorithm>
#include <numeric>

#include "ir/error.h"

namespace boxwright {

Expr element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Expr(1), std::multiplies());
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * shape[axis + 1];
  return strides;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Expr::is_constant); }

Ints static_sizes(const Shape& shape) {
  ensure(is_static(shape), "expected constant sizes, got ", shape);
  Ints sizes;
  for (const Expr& size : shape) sizes.push_back(size->number.i);
  return sizes;
}

Ints non_unit_axes(const Shape& shape) {
  Ints axes = axis_range(0, std::ssize(shape));
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

bool differ_only_in_unit_axes(const Shape& a, const Shape& b) {
  return permuted(a, non_unit_axes(a)) == permuted(b, non_unit_axes(b));
}

std::optional<Ints> split_counts(const Shape& from, const Shape& to) {
  const Shape pieces = permuted(to, non_unit_axes(to));
  Ints counts(from.size(), 0);
  size_t next = 0;
  for (const int64_t axis : non_unit_axes(from)) {
    Expr covered = 1;
    for (; covered != from[axis] && next < pieces.size(); ++counts[axis]) covered = covered * pieces[next++];
    if (covered != from[axis]) return std::nullopt;
  }
  return next == pieces.size() ? std::optional(counts) : std::nullopt;
}

ExprType scalar_type(DType dtype) {
  return is_float(dtype) ? ExprType::real : dtype == DType::boolean ? ExprType::boolean : ExprType::integer;
}

Ints axis_range(int64_t begin, int64_t end) {
  Ints axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Ints inverse_order(const Ints& order) {
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

std::ostream& operator<<(std::ostream& out, const Type& type) { return out << type.dtype << type.shape; }

}  // namespace boxwright
