// Rules that move elements, or drop nodes, and leave all arithmetic as it is.
#include <algorithm>

#include "passes/passes.h"
#include "passes/scenes.h"

namespace boxwright::testing {
namespace {

Value any_input(Draft& d) { return d.input(d.shape(1, 4)); }
Value turned_input(Draft& d) { return d.shared(d.any_permute(d.input(d.shape(2, 4)))); }

Value dead_code(Draft& d) {
  const Value x = any_input(d);
  d.shared(d.add(Op::exp, {x}));
  const Expr count = Expr::size_symbol(100, element_count(x.shape()));
  d.add(Op::nonzero, {d.add(Op::lt, {x, d.number(x, 0)})}, ops::Nonzero{{count}});
  return d.random.coin() ? d.iota(count) : d.any_view(x);
}

Value gradient_marks(Draft& d) {
  const Value x = any_input(d);
  const Value y = d.input(x.shape());
  const Value marked = d.add(Op::detach, d.random.coin() ? Values{x} : Values{x, y});
  return d.add(d.random.pick({Op::minimum, Op::maximum}), {marked, y}, ops::Extremum{d.random.coin()});
}

Value repeated_nodes(Draft& d) {
  const Shape shape = d.shape(1, 3);
  Values values{d.input(shape), d.input(shape)};
  const auto earlier = [&] { return values[d.random.integer(0, std::min<int64_t>(std::ssize(values) - 1, 2))]; };
  for (int i = 0; i < 6; ++i) values.push_back(d.add(d.random.pick({Op::sub, Op::mul}), {earlier(), earlier()}));
  for (const double zero : {0.0, d.random.pick({0.0, -0.0})}) {
    values.push_back(d.add(Op::div, {values[0], d.number(values[0], zero)}));
  }
  return d.concat(values, 0);
}

Value two_reshapes(Draft& d) { return d.any_reshape(d.shared(d.any_reshape(any_input(d)))); }
Value two_permutes(Draft& d) { return d.any_permute(turned_input(d)); }
Value two_expands(Draft& d) { return d.any_expand(d.shared(d.any_expand(d.input({1, d.size(1, 3), 1})))); }
Value viewed_number(Draft& d) { return d.any_view(d.any_view(d.number(any_input(d), d.random.real()))); }

Value two_slices(Draft& d) {
  const Value x = d.input(d.shape(1, 2));
  return d.any_slice(d.shared(d.any_slice(x, d.axis_of(x))), d.axis_of(x));
}

Value sliced_concat(Draft& d) {
  Shape shape = d.shape(1, 3);
  const int64_t axis = d.random.integer(0, std::ssize(shape) - 1);
  Values pieces;
  for (int i = 0; i < 3; ++i) {
    shape[axis] = d.size(0, 3);
    pieces.push_back(d.input(shape));
  }
  const Value whole = d.concat(pieces, axis);
  if (d.one_in(3)) return d.any_slice(whole, d.axis_of(whole));
  const int64_t taken = d.random.integer(0, 2);
  Expr start = 0;
  // Now and then from too early a place.
  for (int64_t i = d.one_in(4) ? 1 : 0; i < taken; ++i) start = start + pieces[i].shape()[axis];
  return d.slice(whole, axis, start, pieces[taken].shape()[axis]);
}

Value slice_of_viewed_concats(Draft& d) {
  const Expr rows = d.size(1, 3);
  const auto piece = [&] { return d.input({1, rows, d.random.integer(1, 5)}); };
  Value whole = d.concat({d.concat({piece(), piece()}, 2), piece()}, 2);
  for (int64_t left = d.random.integer(1, 2); left > 0; --left) whole = d.shared(d.any_view(whole));
  const int64_t axis =
      std::ranges::max(axis_range(0, whole.rank()), {}, [&](int64_t each) { return d.value_of(whole.shape()[each]); });
  const int64_t length = d.value_of(whole.shape()[axis]);
  const int64_t start = d.random.integer(0, length);
  return d.slice(whole, axis, start, std::min(d.random.integer(1, 3), length - start));
}

Value patch_taken_back(Draft& d) {
  const Value x = any_input(d);
  const int64_t axis = d.axis_of(x);
  const Value y = d.any_overwrite(x, axis);
  const Expr start = y->as<ops::Overwrite>().starts[axis];
  const Expr size = y->operands[1].shape()[axis];
  return d.slice(y, axis, start, size, y->as<ops::Overwrite>().steps[axis] < 0 ? -1 : 1);
}

Value sliced_overwrite(Draft& d) {
  const Value x = d.input({d.size(4, 9), d.size(1, 3)});
  const Value y = d.any_overwrite(x, 0);
  return d.any_slice(d.random.coin() ? y : d.any_overwrite(y, 0), d.one_in(6) ? 1 : 0);
}

Value whole_overwrite(Draft& d) {
  const Value x = d.input({d.size(1, 5)});
  const bool backwards = d.one_in(3);
  return d.add(Op::overwrite, {x, d.input(x.shape())},
               ops::Overwrite{Shape{backwards ? x.shape()[0] - 1 : 0}, Ints{backwards ? -1 : 1}});
}

Value view_chain(Draft& d) {
  Value x = any_input(d);
  for (int64_t left = d.random.integer(2, 7); left > 0; --left) {
    x = d.shared(d.one_in(6) ? d.any_overwrite(x, d.axis_of(x)) : d.any_view(x));
  }
  return x;
}

/// Of the shape of `x`, and laid out in any order.
Value partner_of(Draft& d, Value x) {
  const Ints order = d.order(x.rank());
  return d.one_in(3) ? d.input(x.shape()) : d.permute(d.input(permuted(x.shape(), inverse_order(order))), order);
}

Value turned_pointwise(Draft& d) {
  const Value x = turned_input(d);
  const Value y = partner_of(d, x);
  return d.random.coin() ? d.add(Op::sub, {y, x}) : d.add(Op::where, {d.add(Op::lt, {x, y}), d.add(Op::neg, {x}), y});
}

Value turned_reduction(Draft& d) {
  const Value x = turned_input(d);
  Ints axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return d.random.coin() || d.value_of(x.shape()[axis]) == 0; });
  const Op op = d.random.pick({Op::reduce_sum, Op::reduce_max, Op::reduce_min, Op::reduce_argmax, Op::reduce_argmin});
  return d.add(op, {x}, ops::Reduce{axes});
}

Value turned_reshape(Draft& d) { return d.any_reshape(turned_input(d)); }

Value flattened_pixels(Draft& d) {
  const Shape shape{d.size(0, 2), d.size(2, 4), d.size(2, 4), 6};
  const Value map = d.permute(d.input(shape), d.one_in(4) ? Ints{0, 3, 2, 1} : Ints{0, 3, 1, 2});
  const Shape channels = d.random.coin() ? Shape{shape[0], 6}
                         : d.one_in(4)   ? Shape{shape[0] * 2, 3}
                                         : Shape{shape[0], 2, 3};
  return d.reshape(map, joined(channels, {shape[1] * shape[2]}));
}

Value turned_vectors(Draft& d) {
  const Value x = d.input({d.size(0, 3), d.size(1, 3), d.size(1, 3), 3});
  const Value turned = d.shared(d.permute(x, d.one_in(4) ? d.order(4) : joined(d.order(3), {3})));
  if (d.random.coin() || !turned.shape()[3].is_constant() || d.value_of(x.shape()[0]) == 0) {
    return d.add(Op::softmax, {turned});
  }
  return d.conv(turned, d.random.integer(1, 4), 1, d.window(1));
}

Value turned_slice(Draft& d) {
  const Value x = turned_input(d);
  return d.any_slice(x, d.axis_of(x));
}

Value turned_concat(Draft& d) {
  const Value x = turned_input(d);
  return d.concat({partner_of(d, x), x}, d.axis_of(x));
}

Value turned_overwrite(Draft& d) {
  const Value x = turned_input(d);
  return d.any_overwrite(x, d.axis_of(x));
}

Value slices_side_by_side(Draft& d) {
  const Value x = d.input({6, 6});
  const int64_t axis = d.axis_of(x);
  const int64_t cut = d.random.integer(1, 2);
  const Value first = d.shared(d.slice(x, axis, d.one_in(4) ? 1 : 0, cut, d.one_in(6) ? 2 : 1));
  const Value second = d.slice(d.one_in(6) ? d.input(x.shape()) : x, axis, cut, 3);
  return d.concat(d.one_in(5) ? Values{second, first} : Values{first, second, d.slice(x, axis, cut + 3, 3 - cut), x},
                  axis);
}

}  // namespace

std::vector<Scene> view_scenes() {
  using namespace passes;
  return {
      {"dead_code", remove_dead_code, dead_code},
      {"gradient_marks", remove_gradient_marks, gradient_marks},
      {"repeated_nodes", merge_common_nodes, repeated_nodes},
      {"two_reshapes", simplify_views, two_reshapes},
      {"two_permutes", simplify_views, two_permutes},
      {"two_expands", simplify_views, two_expands},
      {"two_slices", simplify_views, two_slices},
      {"viewed_number", simplify_views, viewed_number},
      {"sliced_concat", simplify_views, sliced_concat},
      {"slice_of_viewed_concats", simplify_views, slice_of_viewed_concats},
      {"patch_taken_back", simplify_views, patch_taken_back},
      {"sliced_overwrite", simplify_views, sliced_overwrite},
      {"whole_overwrite", simplify_views, whole_overwrite},
      {"view_chain", simplify_views, view_chain},
      {"slices_side_by_side", rejoin_slices, slices_side_by_side},
      {"turned_pointwise", sink_permutes, turned_pointwise},
      {"turned_reduction", sink_permutes, turned_reduction},
      {"turned_reshape", sink_permutes, turned_reshape},
      {"flattened_pixels", sink_permutes, flattened_pixels},
      {"turned_vectors", sink_permutes, turned_vectors},
      {"turned_slice", sink_permutes, turned_slice},
      {"turned_concat", sink_permutes, turned_concat},
      {"turned_overwrite", sink_permutes, turned_overwrite},
      {"turned_view_chain", sink_permutes, view_chain},
  };
}

}  // namespace boxwright::testing
