// Reductions, and the ops that work along one axis: softmax and running totals.
#include <algorithm>
#include <cmath>

#include "import/aten/gradients.h"
#include "import/aten/windows.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// The axes named by "dim", ascending. None, or an empty list, means all.
Ints reduced_axes(Call& c) {
  c.require_rank(c.self(), 0, 64, "the tensor");
  const int64_t rank = c.self().rank();
  Ints axes = c.integers("dim");
  for (int64_t& axis : axes) axis = c.axis(axis, rank);
  if (axes.empty() || rank == 0) return axis_range(0, rank);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) bad_input(c.name(), ": a dimension is named twice");
  return axes;
}

Expr count_along(Value x, const Ints& axes) { return element_count(permuted(x.shape(), axes)); }

/// Drops the reduced axes unless "keepdim" is set.
Value finish(Call& c, Value kept, const Ints& axes) {
  if (c.flag("keepdim")) return kept;
  Shape shape = kept.shape();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return c.b.reshape(kept, shape);
}

Value reduce(Call& c, Op op, Value x) {
  const Ints axes = reduced_axes(c);
  return finish(c, reduce_keeping(c.b, op, x, axes), axes);
}

Value extreme_keeping(Call& c, Op op, Value x) {
  c.require(less(0, count_along(x, reduced_axes(c))), "cannot reduce an empty dimension");
  return reduce_keeping(c.b, op, x, reduced_axes(c));
}

Value extreme(Call& c, Op op, Value x) { return finish(c, extreme_keeping(c, op, x), reduced_axes(c)); }

/// Eager's amax and amin give NaN to all the elements that a NaN is among, where its max and min pick that one.
Value extreme_spreading_nan(Call& c, Op op) {
  const Term best(c.b, extreme(c, op, c.self()));
  if (!c.differentiable() || !is_float(best.dtype())) return best;
  return with_slopes(c, best, {{best, best.is_nan().choose(best, 1)}});
}

/// A square root whose gradient at zero is zero.
Term root(Call& c, Value x) { return gated(c, x, ~Term(c.b, x).equals(0)).sqrt(); }

/// Integers are summed as int64.
Value widened_self(Call& c) {
  return c.b.cast(c.self(), c.dtype_or(is_float(c.self().dtype()) ? c.self().dtype() : DType::i64));
}

Value self_in_float_dtype(Call& c) {
  const Value x = c.b.cast(c.self(), c.dtype_or(c.self().dtype()));
  if (!is_float(x.dtype())) bad_input(c.name(), ": expected a floating-point tensor, got ", x.dtype());
  return x;
}

Values max_or_min(Call& c, Op pairwise, Op value, Op index) {
  if (c.has("other")) return {c.b.add(pairwise, c.operands({c.at(0), c.at(1)}, c.common_dtype({c.at(0), c.at(1)})))};
  if (!c.has("dim")) return {extreme(c, value, c.self())};
  const Value peaks = extreme_keeping(c, value, c.self());
  const Value places = extreme_keeping(c, index, c.self());
  const Value picked = sent_to_index(c, peaks, c.self(), c.axis("dim", c.self().rank()), places);
  return {finish(c, picked, reduced_axes(c)), finish(c, places, reduced_axes(c))};
}

Value count_true(Call& c, Value truth) { return reduce(c, Op::reduce_sum, c.b.cast(truth, DType::i64)); }

Value any_or_all(Call& c) {
  const Value truth = c.b.cast(c.self(), DType::boolean);
  const bool no_axes = c["dim"].is_list() && c["dim"].list().empty();
  const Value result = no_axes             ? truth
                       : c.name() == "any" ? c.with_number(Op::ne, count_true(c, truth), 0)
                                           : c.with_number(Op::eq, count_true(c, c.b.add(Op::bit_not, {truth})), 0);
  return c.self().dtype() == DType::u8 ? c.b.cast(result, DType::u8) : result;
}

Value mean(Call& c) { return finish(c, mean_keeping(c, self_in_float_dtype(c), reduced_axes(c)), reduced_axes(c)); }

Value variance(Call& c) {
  const Value x = self_in_float_dtype(c);
  const Ints axes = reduced_axes(c);
  const Expr correction = c.has("correction") ? c["correction"].number()
                          : c.has("unbiased") ? c.integer("unbiased")
                                              : 1;
  const Value centred = c.b.add(Op::sub, {x, c.b.expand(mean_keeping(c, x, axes), x.shape())});
  const Value squares = reduce(c, Op::reduce_sum, c.b.add(Op::mul, {centred, centred}));
  return c.with_number(Op::div, squares, maximum(count_along(x, axes) - correction, 0));
}

Value vector_norm(Call& c) {
  const Value magnitude = c.b.add(Op::abs, {self_in_float_dtype(c)});
  const double order = c.has("ord") ? c.real("ord") : c.has("p") ? c.real("p") : 2;
  if (std::isinf(order)) return extreme(c, order > 0 ? Op::reduce_max : Op::reduce_min, magnitude);
  if (order == 0) return c.b.cast(count_true(c, c.b.cast(magnitude, DType::boolean)), magnitude.dtype());
  if (order == 1) return reduce(c, Op::reduce_sum, magnitude);
  if (order == 2) return root(c, reduce(c, Op::reduce_sum, c.b.add(Op::mul, {magnitude, magnitude})));
  const auto power = [&](Value x, double exponent) {
    return c.with_number(Op::pow, gated(c, x, ~Term(c.b, x).equals(0)), Expr::real(exponent));
  };
  return power(reduce(c, Op::reduce_sum, power(magnitude, order)), 1 / order);
}

Value minus(Builder& b, Value x, Value kept) { return b.add(Op::sub, {x, b.expand(kept, x.shape())}); }

/// What is subtracted so that exponentials do not overflow. The result does not depend on it.
Value shift_for(Call& c, Value x, const Ints& axes) { return c.detached(reduce_keeping(c.b, Op::reduce_max, x, axes)); }

Value log_sum_exp_keeping(Builder& b, Value x, const Ints& axes) {
  return b.add(Op::log, {reduce_keeping(b, Op::reduce_sum, b.add(Op::exp, {x}), axes)});
}

Value log_softmax(Call& c) {
  const Value x = self_in_float_dtype(c);
  const Ints axes = reduced_axes(c);
  const Value shifted = minus(c.b, x, shift_for(c, x, axes));
  return minus(c.b, shifted, log_sum_exp_keeping(c.b, shifted, axes));
}

Value logsumexp(Call& c) {
  const Value x = c.b.cast(c.self(), c.floating(c.self().dtype()));
  const Ints axes = reduced_axes(c);
  Value peak = shift_for(c, x, axes);
  const Value infinite = c.with_number(Op::eq, c.b.add(Op::abs, {peak}), Expr::real(HUGE_VAL));
  peak = c.b.add(Op::where, {infinite, c.b.full_like(peak, 0), peak});
  return finish(c, c.b.add(Op::add, {log_sum_exp_keeping(c.b, minus(c.b, x, peak), axes), peak}), axes);
}

/// An exponential of a row that is all -infinity is zero, not NaN.
Term safe_softmax(Call& c) {
  const Value x = self_in_float_dtype(c);
  const Term peak(c.b, c.b.expand(reduce_keeping(c.b, Op::reduce_max, x, reduced_axes(c)), x.shape()));
  const Term blind = peak.equals(-HUGE_VAL);
  return blind.choose(0, Term(c.b, softmax(c, gated(c, x, ~blind), c.axis("dim", x.rank()))));
}

Value cumprod(Call& c) {
  const Value x = with_an_axis(c.b, widened_self(c));
  const Value factors = is_float(x.dtype()) ? x : c.b.cast(x, DType::i64);
  const Value products = c.b.add(Op::cumprod, {factors}, ops::Cumprod{c.axis("dim", x.rank())});
  return c.b.reshape(c.b.cast(products, x.dtype()), c.self().shape());
}

/// Reduces each element with those before it, nearest first, in quadratic time. An index is a distance back.
Value running(Call& c, Op op) {
  const Value x = with_an_axis(c.b, c.self());
  const int64_t axis = c.axis("dim", x.rank());
  const Expr& size = x.shape()[axis];
  const Term position = index_along(c.b, 0, {size, size}) - index_along(c.b, 1, {size, size});
  const Value terms = gather_taps(c.b, x, axis, position);  // Reading the first element again changes no extreme.
  return c.b.reshape(c.b.add(op, {terms}, ops::Reduce{{axis + 1}}), c.self().shape());
}

Values running_extremes(Call& c, Op value, Op index) {
  const Term back(c.b, running(c, index));
  const int64_t axis = c.axis("dim", c.self().rank());
  const Value places = c.self().rank() == 0 ? back : index_along(c.b, axis, back.shape()) - back;
  return {sent_to_index(c, running(c, value), c.self(), axis, places), places};
}

}  // namespace

Values along_axis(Builder& b, Op op, Value x, int64_t axis, const Attributes& attributes) {
  const Value rows = x.rank() == 0 ? b.unsqueeze(x, 0) : b.move_axis(x, axis, x.rank() - 1);
  // The kernels take int64 for every integer dtype.
  Values results = b.add(op, {is_float(x.dtype()) ? rows : b.cast(rows, DType::i64)}, attributes)->results();
  results[0] = b.cast(results[0], x.dtype());
  for (Value& result : results)
    result = x.rank() == 0 ? b.reshape(result, {}) : b.move_axis(result, x.rank() - 1, axis);
  return results;
}

Value reduce_keeping(Builder& b, Op op, Value x, const Ints& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  return b.reshape(b.add(op, {x}, ops::Reduce{axes}), shape);
}

Value mean_keeping(Call& call, Value x, const Ints& axes) {
  return call.with_number(Op::div, reduce_keeping(call.b, Op::reduce_sum, x, axes), count_along(x, axes));
}

Value softmax(Call& call, Value x, int64_t axis) {
  if (computes_in_float32(x.dtype())) return along_axis(call.b, Op::softmax, x, axis)[0];
  const Ints axes = x.rank() == 0 ? Ints{} : Ints{axis};
  const Value powers = call.b.add(Op::exp, {minus(call.b, x, shift_for(call, x, axes))});
  return call.b.add(Op::div, {powers, call.b.expand(reduce_keeping(call.b, Op::reduce_sum, powers, axes), x.shape())});
}

void add_reduction_rules(Rules& rules) {
  rules.add({"sum"}, [](Call& c) { return reduce(c, Op::reduce_sum, widened_self(c)); });
  rules.add({"prod"}, [](Call& c) { return reduce(c, Op::reduce_prod, widened_self(c)); });
  rules.add({"nansum"}, [](Call& c) {
    const Term x(c.b, c.self());
    return reduce(c, Op::reduce_sum, x.is_nan().choose(0, Term(c.b, widened_self(c))));
  });
  rules.add({"mean"}, mean);
  rules.add({"aminmax"}, [](Call& c) {
    return Values{extreme_spreading_nan(c, Op::reduce_min), extreme_spreading_nan(c, Op::reduce_max)};
  });
  rules.add({"amax"}, [](Call& c) { return extreme_spreading_nan(c, Op::reduce_max); });
  rules.add({"amin"}, [](Call& c) { return extreme_spreading_nan(c, Op::reduce_min); });
  rules.add({"argmax"}, [](Call& c) { return extreme(c, Op::reduce_argmax, c.self()); });
  rules.add({"argmin"}, [](Call& c) { return extreme(c, Op::reduce_argmin, c.self()); });
  rules.add({"max"}, [](Call& c) { return max_or_min(c, Op::maximum, Op::reduce_max, Op::reduce_argmax); });
  rules.add({"min"}, [](Call& c) { return max_or_min(c, Op::minimum, Op::reduce_min, Op::reduce_argmin); });
  rules.add({"any", "all"}, any_or_all);
  rules.add({"count_nonzero"}, [](Call& c) { return count_true(c, c.b.cast(c.self(), DType::boolean)); });
  rules.add({"var"}, variance);
  rules.add({"std"}, [](Call& c) { return root(c, variance(c)); });
  rules.add({"var_mean"}, [](Call& c) { return Values{variance(c), mean(c)}; });
  rules.add({"std_mean"}, [](Call& c) { return Values{root(c, variance(c)), mean(c)}; });
  rules.add({"linalg_vector_norm", "norm"}, vector_norm);
  rules.add({"logsumexp"}, logsumexp);

  rules.add({"softmax", "_softmax"},
            [](Call& c) { return softmax(c, self_in_float_dtype(c), c.axis("dim", c.self().rank())); });
  rules.add({"_safe_softmax"}, safe_softmax);
  rules.add({"log_softmax", "_log_softmax"}, log_softmax);
  rules.add({"cumsum"},
            [](Call& c) { return along_axis(c.b, Op::cumsum, widened_self(c), c.axis("dim", c.self().rank())); });
  rules.add({"cumprod"}, cumprod);
  rules.add({"cummax"}, [](Call& c) { return running_extremes(c, Op::reduce_max, Op::reduce_argmax); });
  rules.add({"cummin"}, [](Call& c) { return running_extremes(c, Op::reduce_min, Op::reduce_argmin); });
}

}  // namespace boxwright::import
