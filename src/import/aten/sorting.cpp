// Sorting, and what is built on it: order statistics, distinct values and searches.
#include <cmath>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Expr size_along(Value x, int64_t axis) { return x.rank() == 0 ? 1 : x.shape()[axis]; }

/// The `k` smallest or largest along `axis`, in order, and their places. NaN is the largest of all.
Values first_in_order(Builder& b, Value x, int64_t axis, const Expr& k, bool largest = false) {
  return along_axis(b, Op::top_k, x, axis, ops::TopK{k, largest});
}

Values top_k(Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x.rank());
  const Expr size = size_along(x, axis);
  const Expr k = c.has("k") ? c["k"].number() : size;
  c.require(both(less_equal(0, k), less_equal(k, size)), "cannot take {} of {} elements", {k, size});
  return first_in_order(c.b, x, axis, x.rank() == 0 ? 1 : k, c.flag("largest") || c.flag("descending"));
}

/// The `k`th smallest along `axis`, counting from 1, and its place. The axis stays.
Values kth_smallest(Builder& b, Value x, int64_t axis, const Expr& k) {
  Values results = first_in_order(b, x, axis, k);
  for (Value& result : results) result = b.slice(result, axis, k - 1, 1);
  return results;
}

Values without_axis_unless_kept(Call& c, Values results, int64_t axis) {
  for (Value& result : results) {
    if (!c.flag("keepdim") || c.self().rank() == 0) result = c.b.select(result, axis, 0);
  }
  return results;
}

Values kthvalue(Call& c) {
  const Value x = with_an_axis(c.b, c.self());
  const int64_t axis = c.axis("dim", x.rank());
  const Expr& k = c["k"].number();
  c.require(both(less(0, k), less_equal(k, x.shape()[axis])), "there is no element {} of {}", {k, x.shape()[axis]});
  return without_axis_unless_kept(c, kth_smallest(c.b, x, axis, k), axis);
}

/// The lower of two middle elements, or the first NaN.
Values middle(Builder& b, Value x, int64_t axis) {
  const Values usual = kth_smallest(b, x, axis, floor_div(x.shape()[axis] + 1, 2));
  const Term peak(b, reduce_keeping(b, Op::reduce_max, x, {axis}));
  const Term place(b, reduce_keeping(b, Op::reduce_argmax, x, {axis}));
  return {peak.is_nan().choose(peak, usual[0]), peak.is_nan().choose(place, usual[1])};
}

/// `value`, which is one of `line`, with its gradient shared among all that equal it, or among the NaNs.
Value shared_among_equals(Call& c, Value value, Value line) {
  if (!c.differentiable() || !is_float(line.dtype())) return value;
  const Term x(c.b, line);
  const Term equal = x.equals(c.b.expand(value, line.shape())) | x.is_nan();
  const auto total = [&](Value terms) { return Term(c.b, reduce_keeping(c.b, Op::reduce_sum, terms, {0})); };
  return c.detached(value, total(equal.choose(x, 0)) / total(equal.to(x.dtype())));
}

Values median(Call& c) {
  if (!c.has("dim")) {
    // That of nothing is NaN, or what NaN is cast to.
    const Value x = flattened(c.b, c.self());
    const Value nan = c.b.full({maximum(1 - x.shape()[0], 0)}, Expr::real(NAN), DType::f64);
    const Value value = middle(c.b, c.b.concat({x, c.b.cast(nan, x.dtype())}, 0), 0)[0];
    return {c.b.select(shared_among_equals(c, value, x), 0, 0)};
  }
  const Value x = with_an_axis(c.b, c.self());
  const int64_t axis = c.axis("dim", x.rank());
  c.require(less(0, x.shape()[axis]), "cannot reduce an empty dimension");
  const Values found = middle(c.b, x, axis);
  return without_axis_unless_kept(c, {sent_to_index(c, found[0], x, axis, found[1]), found[1]}, axis);
}

/// The value of each run of equal elements of `line`, the run of each element, and the length of each run.
Values runs_of(Call& c, Value line) {
  const Expr& size = line.shape()[0];
  const Term index(c.b, c.b.iota(size));
  const Value previous = take_along(c.b, line, 0, (index - 1).at_least(0), false);
  const Term is_first = index.equals(0) | ~Term(c.b, line).equals(previous);
  const Value starts = c.true_positions(is_first);
  const Value ends = c.b.slice(c.b.concat({starts, c.b.full({1}, size, DType::i64)}, 0), 0, 1, starts.shape()[0]);
  const Term run = Term(c.b, c.b.add(Op::cumsum, {is_first.to(DType::i64)})) - 1;
  return {take_along(c.b, line, 0, starts, false), run, Term(c.b, ends) - starts};
}

Values as_asked(Call& c, const Values& runs) {
  const Value nothing = c.b.full({0}, 0, DType::i64);
  return {runs[0], c.flag("return_inverse") ? c.b.reshape(runs[1], c.self().shape()) : nothing,
          c.flag("return_counts") ? runs[2] : nothing};
}

Values unique(Call& c) {
  const Value line = flattened(c.b, c.self());
  const Values sorted = first_in_order(c.b, line, 0, line.shape()[0]);
  Values runs = runs_of(c, sorted[0]);
  runs[1] = c.b.add(Op::scatter, {c.b.full_like(runs[1], 0), runs[1], sorted[1]});
  return as_asked(c, runs);
}

Values unique_consecutive(Call& c) {
  if (c.has("dim") && c.self().rank() != 1) unsupported("unique_consecutive: comparing whole slices is not supported");
  if (c.has("dim")) c.axis("dim", 1);
  return as_asked(c, runs_of(c, flattened(c.b, c.self())));
}

Value searchsorted(Call& c) {
  const Argument& sequence = c[c.has("boundaries") ? "boundaries" : "sorted_sequence"];
  const DType dtype = c.common_dtype({sequence, c["self"]});
  Value sorted = c.b.cast(sequence.tensor(), dtype);
  Value values = c.stored(c["self"], dtype);
  c.require_rank(sorted, 1, c.has("boundaries") ? 1 : 64, "the boundaries");
  const Shape lead = part(sorted.shape(), 0, sorted.rank() - 1);
  if (!lead.empty()) {
    c.require_rank(values, sorted.rank(), sorted.rank(), "the values");
    values = c.with_shape(values, joined(lead, {values.shape().back()}), "the values");
  }
  const Shape rows{element_count(lead), sorted.shape().back()};
  const Value order = c.has("sorter") ? c.with_shape(c["sorter"].tensor(), sorted.shape(), "the sorter") : Value{};
  sorted = c.b.reshape(sorted, rows);
  if (c.has("sorter")) {
    const Values places{index_along(c.b, 0, rows), c.b.reshape(c.b.cast(order, DType::i64), rows)};
    sorted = c.b.add(Op::gather, joined({sorted}, places));
  }
  const Value queries = c.b.reshape(values, {rows[0], element_count(tail(values.shape(), std::ssize(lead)))});
  const bool right = c.flag("right") || (c.has("side") && c["side"].text() == "right");
  const Value points = c.b.reshape(insertion_points(c.b, sorted, queries, right), values.shape());
  return c.b.cast(points, c.flag("out_int32") ? DType::i32 : DType::i64);
}

Term isin(Call& c) {
  const DType dtype = c.common_dtype({c.at(0), c.at(1)});
  const Value elements = c.stored(c.at(0), dtype);
  const Value known = flattened(c.b, c.stored(c.at(1), dtype));
  const Value sorted = c.b.unsqueeze(first_in_order(c.b, known, 0, known.shape()[0])[0], 0);
  const Value queries = c.b.unsqueeze(flattened(c.b, elements), 0);
  const Term found =
      Term(c.b, insertion_points(c.b, sorted, queries, false)) < insertion_points(c.b, sorted, queries, true);
  return {c.b, c.b.reshape(c.flag("invert") ? ~found : found, elements.shape())};
}

}  // namespace

// A binary search would take a number of steps that depends on the size. This one always takes four, and the size sets
// how many ways each of them branches.
Value insertion_points(Builder& b, Value sorted, Value values, bool right) {
  const Expr& size = sorted.shape()[1];
  const Expr probes = convert(apply_op(ExprOp::real_sqrt, {apply_op(ExprOp::real_sqrt, {size})}), ExprType::integer);
  const Expr ways = probes + 1;
  const Shape shape = joined(values.shape(), {probes});
  const auto for_each_probe = [&](Value x) { return Term(b, b.expand(b.unsqueeze(x, 2), shape)); };
  const Term value = for_each_probe(values);
  Term count(b, b.full(values.shape(), 0, DType::i64));
  for (const Expr& step : {ways * ways * ways, ways * ways, ways, Expr(1)}) {
    const Term place = for_each_probe(count) + (index_along(b, 2, shape) + 1) * step - 1;
    const Term probe(b, b.add(Op::gather, {sorted, index_along(b, 0, shape), place.at_most(size - 1)}));
    const Term before = (place < size) & ((right ? probe <= value : probe < value) | value.is_nan());
    count = count + Term(b, b.add(Op::reduce_sum, {before.to(DType::i64)}, ops::Reduce{{2}})) * step;
  }
  return count;
}

void add_sorting_rules(Rules& rules) {
  rules.add({"topk", "sort"}, top_k);
  rules.add({"argsort"}, [](Call& c) { return top_k(c)[1]; });
  rules.add({"kthvalue"}, kthvalue);
  rules.add({"median"}, median);
  rules.add({"_unique2"}, unique);
  rules.add({"unique_consecutive"}, unique_consecutive);
  rules.add({"searchsorted", "bucketize"}, searchsorted);
  rules.add({"isin"}, isin);
}

}  // namespace boxwright::import
