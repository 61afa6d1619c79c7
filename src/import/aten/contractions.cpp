// Sums of products and of differences, in terms of the rules for matmul and norms.
#include <algorithm>
#include <cctype>
#include <cmath>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Value matmul(Call& c, Value a, Value b) { return c.apply("matmul", {{"self", {a}}, {"other", {b}}})[0]; }

/// A tensor with a label for each axis: a letter, or for the axes of an ellipsis -1, -2 and so on from its end.
struct Labelled {
  Value value;
  Ints labels;

  int64_t axis_of(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }
  bool has(int64_t label) const { return axis_of(label) < std::ssize(labels); }
};

Ints labels_of(const std::string& text, int64_t ellipsis_rank) {
  Ints labels;
  const size_t ellipsis = text.find("...");
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      labels = joined(labels, axis_range(-std::max<int64_t>(ellipsis_rank, 0), 0));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(text[i])) != 0) {
      labels.push_back(text[i]);
    } else {
      bad_input("einsum: invalid subscripts '", text, "'");
    }
  }
  return labels;
}

std::vector<Labelled> labelled_operands(Call& c, const std::string& subscripts) {
  std::vector<Labelled> operands;
  size_t start = 0;
  for (const Value value : c["tensors"].tensors()) {
    if (start > subscripts.size()) bad_input("einsum: more operands than subscripts");
    const std::string text = subscripts.substr(start, subscripts.find(',', start) - start);
    start += text.size() + 1;
    operands.push_back({value, labels_of(text, value.rank() - std::ssize(text) + 3)});
    if (operands.back().labels.size() != value.rank())
      bad_input("einsum: '", text, "' does not suit ", c.hinted(value));
  }
  if (start <= subscripts.size()) bad_input("einsum: more subscripts than operands");
  return operands;
}

/// Takes the diagonal of axes that share a label.
Labelled with_distinct_labels(Call& c, Labelled x) {
  for (int64_t second = 0; second < std::ssize(x.labels); ++second) {
    const int64_t label = x.labels[second];
    const int64_t first = x.axis_of(label);
    if (first == second) continue;
    const Value square = c.with_size(x.value, second, x.value.shape()[first], "elements for a repeated subscript");
    x.value = c.apply("diagonal", {{"self", {square}}, {"offset", {0}}, {"dim1", {first}}, {"dim2", {second}}})[0];
    x.labels.erase(x.labels.begin() + second);
    x.labels.erase(x.labels.begin() + first);
    x.labels.push_back(label);
    return with_distinct_labels(c, x);
  }
  return x;
}

/// `x` with its axes in the order of `labels`, and summed over those that are not among them.
Value arranged(Builder& b, const Labelled& x, const Ints& labels) {
  Ints order;
  for (const int64_t label : labels) order.push_back(x.axis_of(label));
  for (const int64_t axis : axis_range(0, x.value.rank())) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  const Value value = b.permute(x.value, order);
  if (order.size() == labels.size()) return value;
  const Value terms = is_float(value.dtype()) ? value : b.cast(value, DType::i64);
  return b.add(Op::reduce_sum, {terms}, ops::Reduce{axis_range(std::ssize(labels), value.rank())});
}

Labelled contract(Call& c, const Labelled& a, const Labelled& b, const Ints& needed) {
  Ints batch, rows, inner, columns;
  const auto is_needed = [&](int64_t label) { return std::ranges::count(needed, label) > 0; };
  for (const int64_t label : a.labels) {
    if (b.has(label)) (is_needed(label) ? batch : inner).push_back(label);
    if (!b.has(label) && is_needed(label)) rows.push_back(label);
  }
  for (const int64_t label : b.labels) {
    if (!a.has(label) && is_needed(label)) columns.push_back(label);
  }
  Value left = arranged(c.b, a, joined(joined(rows, batch), inner));
  Value right = arranged(c.b, b, joined(joined(columns, batch), inner));
  const Shape m = part(left.shape(), 0, std::ssize(rows));
  const Shape n = part(right.shape(), 0, std::ssize(columns));
  const Shape shared = c.broadcast_shapes(tail(left.shape(), std::ssize(m)), tail(right.shape(), std::ssize(n)));
  const Shape lead = part(shared, 0, std::ssize(batch));
  const Expr k = element_count(tail(shared, std::ssize(batch)));
  const auto as_matrices = [&](Value x, const Shape& own) {
    x = c.b.reshape(c.broadcast_to(x, joined(own, shared)), {element_count(own), element_count(lead), k});
    return c.b.move_axis(x, 0, 1);
  };
  left = as_matrices(left, m);
  right = c.b.move_axis(as_matrices(right, n), 1, 2);

  Value product;
  if (inner.empty()) {
    product = c.apply("mul", {{"self", {left}}, {"other", {right}}})[0];
  } else {
    product = matmul(c, left, batch.empty() ? c.b.select(right, 0, 0) : right);
  }
  return {c.b.reshape(product, joined(joined(lead, m), n)), joined(joined(batch, rows), columns)};
}

/// Contracts from left to right.
Value einsum(Call& c) {
  std::string equation = c["equation"].text();
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<Labelled> operands = labelled_operands(c, equation.substr(0, arrow));
  Labelled all;
  for (const Labelled& operand : operands) all.labels = joined(all.labels, operand.labels);
  std::ranges::sort(all.labels);
  const int64_t ellipsis_rank = all.labels.empty() ? 0 : std::max<int64_t>(-all.labels[0], 0);

  Ints output = labels_of(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), ellipsis_rank);
  for (const int64_t label : arrow == std::string::npos ? all.labels : Ints{}) {
    if (label > 0 && std::ranges::count(all.labels, label) == 1) output.push_back(label);
  }
  for (const int64_t label : output) {
    if (!all.has(label) || std::ranges::count(output, label) > 1)
      bad_input("einsum: invalid output in '", equation, "'");
  }

  Labelled result = with_distinct_labels(c, operands[0]);
  for (size_t next = 1; next < operands.size(); ++next) {
    Ints needed = output;
    for (size_t later = next + 1; later < operands.size(); ++later) needed = joined(needed, operands[later].labels);
    result = contract(c, result, with_distinct_labels(c, operands[next]), needed);
  }
  return arranged(c.b, result, output);
}

/// beta * self + alpha * product. A beta of zero hides NaN.
Term scaled_sum(Call& c, Value product) {
  const DType dtype = c.common_dtype({c.at(0), {product}});
  const Term scaled = Term(c.b, product).to(dtype) * c["alpha"].number();
  if (c.real("beta") == 0) return with_zero_gradient(c, scaled, c.self());
  return Term(c.b, c.broadcast_to(c.b.cast(c.self(), dtype), product.shape())) * c["beta"].number() + scaled;
}

Term addbmm(Call& c) {
  for (const size_t i : {1, 2}) c.require_rank(c.at(i).tensor(), 3, 3, "each batch");
  const Value second = c.with_size(c.at(2).tensor(), 0, c.at(1).tensor().shape()[0], "matrices");
  return scaled_sum(c, c.b.add(Op::reduce_sum, {matmul(c, c.at(1).tensor(), second)}, ops::Reduce{{0}}));
}

Value outer(Call& c, Value column, Value row) {
  for (const Value vector : {column, row}) c.require_rank(vector, 1, 1, "each vector");
  return c.apply("mul", {{"self", {c.b.unsqueeze(column, 1)}}, {"other", {row}}})[0];
}

Value cross(Call& c) {
  c.require_one_dtype({c.self(), c["other"].tensor()});
  c.require_rank(c.self(), 1, 64, "the tensor");
  c.require_rank(c["other"].tensor(), c.self().rank(), c.self().rank(), "the other tensor");
  const int64_t axis = c.axis("dim", c.self().rank());
  const Values v = c.broadcast(
      {c.with_size(c.self(), axis, 3, "components"), c.with_size(c["other"].tensor(), axis, 3, "components")});
  const auto component = [&](int64_t i, int64_t j) {
    const auto of = [&](Value x, int64_t at) { return Term(c.b, c.b.slice(x, axis, at, 1)); };
    return of(v[0], i) * of(v[1], j) - of(v[0], j) * of(v[1], i);
  };
  return c.b.concat({component(1, 2), component(2, 0), component(0, 1)}, axis);
}

/// The "p"-norm of a - b over `axes`, or over all for None.
Value distance(Call& c, Value a, Value b, const Argument& axes) {
  const Value difference = c.apply("sub", {{"self", {a}}, {"other", {b}}})[0];
  return c.apply("linalg_vector_norm", {{"self", {difference}}, {"ord", c["p"]}, {"dim", axes}})[0];
}

/// Along the last axis. Unlike a norm's, its gradient goes in full to each of several greatest differences.
Value distance_of_points(Call& c, Value a, Value b) {
  const Value length = distance(c, a, b, {-1});
  if (c.real("p") == 0) return with_zero_gradient(c, with_zero_gradient(c, length, a), b);
  if (!c.differentiable() || !std::isinf(c.real("p"))) return length;
  const Term gaps = Term(c.b, c.apply("sub", {{"self", {a}}, {"other", {b}}})[0]).abs();
  const Term greatest = gaps.equals(c.b.expand(c.b.unsqueeze(length, length.rank()), gaps.shape()));
  return c.detached(length, c.b.add(Op::reduce_sum, {greatest.choose(gaps, 0)}, ops::Reduce{{length.rank()}}));
}

Value cdist(Call& c) {
  const Value a = c.self();
  Value b = c.at(1).tensor();
  for (const Value points : {a, b}) c.require_rank(points, 2, 63, "each set of points");
  if (c.real("p") < 0) bad_input(c.name(), ": p cannot be negative");
  b = c.with_size(b, b.rank() - 1, a.shape().back(), "coordinates");
  return distance_of_points(c, c.b.unsqueeze(a, a.rank() - 1), c.b.unsqueeze(b, b.rank() - 2));
}

Value pdist(Call& c) {
  c.require_rank(c.self(), 2, 2, "the points");
  if (c.real("p") < 0) bad_input(c.name(), ": p cannot be negative");
  const Expr& count = c.self().shape()[0];
  const Term pairs(c.b, c.true_positions(index_along(c.b, 0, {count, count}) < index_along(c.b, 1, {count, count})));
  const auto points = [&](Value index) { return take_along(c.b, c.self(), 0, index, false); };
  return distance_of_points(c, points(pairs.floor_div(count)), points(pairs % count));
}

Value trace(Call& c) {
  c.require_rank(c.self(), 2, 2, "the matrix");
  return c.apply(
      "sum",
      {{"self", {c.apply("diagonal", {{"self", c.at(0)}, {"offset", {0}}, {"dim1", {0}}, {"dim2", {1}}})[0]}}})[0];
}

}  // namespace

void add_contraction_rules(Rules& rules) {
  rules.add({"einsum"}, einsum, Aliasing::window);
  rules.add({"addbmm"}, addbmm);
  rules.add({"addmv"}, [](Call& c) { return scaled_sum(c, c.apply("mv", {{"self", c.at(1)}, {"vec", c.at(2)}})[0]); });
  rules.add({"addr"}, [](Call& c) { return scaled_sum(c, outer(c, c.at(1).tensor(), c.at(2).tensor())); });
  rules.add({"outer"}, [](Call& c) { return outer(c, c.self(), c.at(1).tensor()); });
  rules.add({"linalg_cross"}, cross);
  rules.add({"trace"}, trace);
  rules.add({"dist"}, [](Call& c) { return distance(c, c.self(), c.at(1).tensor(), {}); });
  rules.add({"cdist", "_cdist_forward"}, cdist);
  rules.add({"pdist", "_pdist_forward"}, pdist);
}

}  // namespace boxwright::import
