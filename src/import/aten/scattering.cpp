// Single elements by an index along one axis: torch.gather, torch.scatter, and the ops that count with them.
#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// In order, so the last write to a place stays.
Value put(Builder& b, Value x, Value values, const Values& places, bool accumulate = false) {
  return b.add(Op::scatter, joined({x, values}, places), ops::Scatter{.accumulate = accumulate});
}

/// An empty index need not have the tensor's rank or an integer dtype.
bool names_nothing(Call& c) {
  const Value index = c["index"].tensor();
  const bool suits = with_an_axis(c.b, index).rank() == with_an_axis(c.b, c.self()).rank() &&
                     (index.dtype() == DType::i64 || index.dtype() == DType::i32);
  return !suits && c.sizes.decide(equal(element_count(index.shape()), 0));
}

Values element_coordinates(Call& c, Value x) {
  const Value index = as_index(c, with_an_axis(c.b, c["index"].tensor()));
  c.require_rank(index, x.rank(), x.rank(), "the index");
  const int64_t chosen = c.axis("dim", x.rank());
  Values coordinates;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    coordinates.push_back(axis == chosen ? index : Value(index_along(c.b, axis, index.shape())));
  }
  return coordinates;
}

Value gather(Call& c) {
  const Shape& shape = c["index"].tensor().shape();
  if (c.differentiable() && c.flag("sparse_grad")) unsupported(c.name(), ": sparse gradients are not compiled");
  if (names_nothing(c)) return with_zero_gradient(c, c.b.full(shape, 0, c.self().dtype()), c.self());
  const Value x = with_an_axis(c.b, c.self());
  return c.b.reshape(c.b.add(Op::gather, joined({x}, element_coordinates(c, x))), shape);
}

/// The part of the source that an index of `shape` covers.
Value source_for(Call& c, const Shape& shape) {
  if (c.at(3).is_tensor()) c.require_one_dtype({c.self(), c.at(3).tensor()});
  Value values = c.stored(c.at(3), c.self().dtype());
  if (values.rank() > 0) c.require_rank(values, std::ssize(shape), std::ssize(shape), "the source");
  const Expr unused = equal(element_count(shape), 0);
  for (int64_t axis = 0; axis < values.rank(); ++axis) {
    const Shape sizes{shape[axis], values.shape()[axis]};
    c.require(either(less_equal(sizes[0], sizes[1]), unused), "an index of size {} does not fit a source of size {}",
              sizes);
    values = c.b.slice(values, axis, 0, shape[axis]);
  }
  return c.b.expand(values, shape);
}

/// Writes the values in ascending or descending order, with NaN last either way.
Value put_extremes(Builder& b, Value x, Value values, Values places, bool greatest) {
  const Term line(b, flattened(b, values));
  const Term key = greatest ? line : is_float(line.dtype()) ? -line : ~line;
  const Value order = along_axis(b, Op::top_k, key, 0, ops::TopK{line.shape()[0], false})[1];
  for (Value& place : places) place = take_along(b, flattened(b, place), 0, order, false);
  return put(b, x, take_along(b, line, 0, order, false), places);
}

/// Each result's gradient is shared among the elements that equal it. Those of `x` count even if they took no part.
Value shared_among_sources(Call& c, Value result, Value x, Value values, const Values& places, bool include_self) {
  if (!c.differentiable() || !is_float(x.dtype())) return result;
  const Value found = c.b.add(Op::gather, joined({result}, places));
  const Term own = Term(c.b, x).equals(result).to(x.dtype());
  const Term given = Term(c.b, values).equals(found).to(x.dtype());
  const Value base = include_self ? Value(x * own) : put(c.b, x * own, given.like(0), places);
  const Term sums(c.b, put(c.b, base, values * given, places, true));
  return c.detached(result, sums / put(c.b, own, given, places, true));
}

Value reduced_into(Call& c, Value x, Value values, const Values& places, const std::string& how) {
  const bool include_self = !c.has("include_self") || c.flag("include_self");
  if (how == "amax" || how == "amin") {
    const Value extremes = put_extremes(c.b, x, values, places, how == "amax");
    const Value result = include_self ? c.b.add(how == "amax" ? Op::maximum : Op::minimum, {x, extremes}) : extremes;
    return shared_among_sources(c, result, x, values, places, include_self);
  }
  if (how == "prod" || how == "multiply") unsupported(c.name(), ": reducing by a product is not supported");
  if (how != "sum" && how != "add" && how != "mean") bad_input(c.name(), ": unknown reduction '", how, "'");
  const Term sums(c.b,
                  put(c.b, include_self ? x : put(c.b, x, c.b.full_like(values, 0), places), values, places, true));
  if (how != "mean") return sums;
  const Term counts(c.b, put(c.b, c.b.full_like(x, include_self), c.b.full_like(values, 1), places, true));
  return Term::combine(is_float(x.dtype()) ? Op::div : Op::floor_div, sums, counts.at_least(1));
}

Value scatter(Call& c) {
  if (names_nothing(c)) return c.self();
  const Value x = with_an_axis(c.b, c.self());
  const Values places = element_coordinates(c, x);
  const Value values = source_for(c, places[0].shape());
  return c.b.reshape(c.has("reduce") ? reduced_into(c, x, values, places, c["reduce"].text())
                                     : put(c.b, x, values, places, c.name() == "scatter_add"),
                     c.self().shape());
}

/// One more than the greatest of `line`, and at least `least`.
Expr count_of_classes(Call& c, Value line, const Expr& least) {
  return maximum(maximum(c.item(c.b.add(Op::reduce_max, {line}, ops::Reduce{{0}})), -1) + 1, least);
}

Value one_hot(Call& c) {
  if (c.self().dtype() != DType::i64) bad_input("one_hot: expected int64 classes, got ", c.self().dtype());
  const Value line = flattened(c.b, c.self());
  const Expr classes = c["num_classes"].number() == -1 ? count_of_classes(c, line, 0) : c["num_classes"].number();
  c.require(less(0, classes), "expected at least one class");
  const Value zeros = c.b.full({line.shape()[0], classes}, 0, DType::i64);
  const Value marked = put(c.b, zeros, c.b.full_like(line, 1), {c.b.iota(line.shape()[0]), line});
  return c.b.reshape(marked, joined(c.self().shape(), {classes}));
}

Value bincount(Call& c) {
  c.require_rank(c.self(), 1, 1, "the input");
  if (!is_integer(c.self().dtype())) bad_input("bincount: expected integers, got ", c.self().dtype());
  const Value line = c.b.cast(c.self(), DType::i64);
  Value weights = c.b.full_like(line, 1);
  if (c.has("weights")) {
    weights = c.with_shape(c["weights"].tensor(), line.shape(), "the weights");
    // Eager ignores the weights of no elements, dtype and all.
    const bool ignored = !c.sizes.presume(less(0, line.shape()[0]));
    weights = c.b.cast(weights, ignored ? DType::i64 : weights.dtype() == DType::f32 ? DType::f32 : DType::f64);
  }
  const Expr bins = count_of_classes(c, line, c.checked_shape(c["minlength"])[0]);
  return put(c.b, c.b.full({bins}, 0, weights.dtype()), weights, {line}, true);
}

}  // namespace

void add_scattering_rules(Rules& rules) {
  rules.add({"gather"}, gather);
  rules.add({"scatter", "scatter_add", "scatter_reduce"}, scatter);
  rules.add({"one_hot"}, one_hot);
  rules.add({"bincount"}, bincount);
}

}  // namespace boxwright::import
