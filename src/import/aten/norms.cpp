// Each norm also gives the statistics that its native form returns. They cost nothing unless they are used.
#include <limits>

#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// The input's dtype, unless it is a half type and the parameters are float32.
DType parameter_dtype(Call& c) {
  for (const char* name : {"weight", "bias", "running_mean"}) {
    if (c.has(name) && c[name].tensor().dtype() == DType::f32 && is_half(c.self().dtype())) return DType::f32;
  }
  return c.self().dtype();
}

Value input(Call& c) {
  if (!is_float(c.self().dtype())) bad_input(c.name(), ": expected a floating-point input, got ", c.self().dtype());
  return c.carried_as(c.self(), parameter_dtype(c));
}

/// An optional vector of `size` elements.
Value vector_or(Call& c, std::string_view name, const Expr& size, int64_t otherwise) {
  const DType dtype = parameter_dtype(c);
  if (!c.has(name)) return c.b.full({size}, otherwise, dtype);
  const Value given = c[name].tensor();
  const Expr count = element_count(given.shape());
  if (given.dtype() != dtype) bad_input(c.name(), ": the input is ", dtype, ", but ", name, " is ", given.dtype());
  c.require(equal(count, size), join_text("expected {} elements in ", name, ", got {}"), {size, count});
  return c.b.reshape(given, {size});
}

/// The input, with as many channels as the vector `name`, if there is one.
Value channel_input(Call& c, std::string_view name) {
  c.require_rank(c.self(), 2, 64, "the input");
  return c.has(name) ? c.with_size(input(c), 1, element_count(c[name].tensor().shape()), "channels") : input(c);
}

/// `x` with a mean of 0 and a variance of 1 over `axes`; its mean; and the inverse of its standard deviation.
Values standardised(Call& c, Value x, const Ints& axes) {
  const Value mean = mean_keeping(c, x, axes);
  const Term centred = Term(c.b, x) - c.b.expand(mean, x.shape());
  const Term scale = 1 / (Term(c.b, mean_keeping(c, centred * centred, axes)) + c["eps"].number()).sqrt();
  return {centred * c.b.expand(scale, x.shape()), mean, scale};
}

Value affine(Call& c, Value x, int64_t axis) {
  const auto laid = [&](const char* name, int64_t otherwise) {
    return c.b.along(vector_or(c, name, x.shape()[axis], otherwise), axis, x.shape());
  };
  return Term(c.b, x) * laid("weight", 1) + laid("bias", 0);
}

Values with_running_statistics(Call& c) {
  if (!c.has("running_mean") || !c.has("running_var")) bad_input(c.name(), ": expected running statistics");
  const Value x = channel_input(c, "running_mean");
  const Expr& channels = x.shape()[1];
  const Value variance = c.with_number(Op::add, vector_or(c, "running_var", channels, 1), c["eps"].number());
  const Value scale = c.b.add(Op::div, {vector_or(c, "weight", channels, 1), c.b.add(Op::sqrt, {variance})});
  const Value offset = c.b.add(Op::mul, {vector_or(c, "running_mean", channels, 0), scale});
  const Value shift = c.b.add(Op::sub, {vector_or(c, "bias", channels, 0), offset});
  const Value scaled = c.b.add(Op::mul, {x, c.b.along(scale, 1, x.shape())});
  const Value nothing = c.b.full({0}, 0, x.dtype());
  return {c.b.add(Op::add, {scaled, c.b.along(shift, 1, x.shape())}), nothing, nothing};
}

Values in_groups(Call& c, Value x, const Expr& groups) {
  const Expr& channels = x.shape()[1];
  c.require(less(0, groups), "expected at least one group");
  c.require(less(0, element_count(tail(x.shape(), 1))), "only the batch may be empty");
  c.require(equal(mod(channels, groups), 0), "{} groups do not divide {} channels", {groups, channels});
  const Shape rows{x.shape()[0], groups, floor_div(channels, groups) * element_count(tail(x.shape(), 2))};
  const Values plain = standardised(c, c.b.reshape(x, rows), {2});
  Value y;
  if (computes_in_float32(x.dtype())) {
    const Values operands{channels_last(c.b, x), vector_or(c, "weight", channels, 1),
                          vector_or(c, "bias", channels, 0)};
    y = channels_first(c.b, c.b.add(Op::group_norm, operands, ops::GroupNorm{groups, c.real("eps")}));
  } else {
    y = affine(c, c.b.reshape(plain[0], x.shape()), 1);
  }
  return {y, c.b.select(plain[1], 2, 0), c.b.select(plain[2], 2, 0)};
}

/// Moves the running statistic `name`, if there is one, towards that of this batch.
void update_running(Call& c, const std::string& name, const Term& current) {
  if (!c.has(name)) return;
  const Expr& momentum = c["momentum"].number();
  const Term running(c.b, vector_or(c, name, current.shape()[0], 0));
  c.updates[name] = current * momentum + running * (1 - momentum);
}

struct Moments {
  Term mean;
  Term variance;
  Term unbiased_variance;
};

/// Over `axes`, which keep a size of 1.
Moments moments_of(Call& c, Value x, const Ints& axes) {
  const Term mean(c.b, mean_keeping(c, x, axes));
  // The variance is least at the mean, so no gradient reaches the mean through it.
  const Term centred = Term(c.b, x) - c.b.expand(c.detached(mean), x.shape());
  const Term variance(c.b, mean_keeping(c, centred * centred, axes));
  const Expr count = element_count(permuted(x.shape(), axes));
  return {mean, variance, variance * count / (count - 1)};
}

/// Without running statistics, a batch's own are used in eval mode too, as in weight standardisation.
Values batch_norm(Call& c) {
  if (!c.flag("training")) return with_running_statistics(c);
  const Value x = channel_input(c, c.has("weight") ? "weight" : "running_mean");
  const Moments moments = moments_of(c, x, joined({0}, axis_range(2, x.rank())));
  // An empty batch leaves the statistics alone, and gives the parameters a gradient of zero.
  const Term is_empty(c.b, c.b.full({x.shape()[1]}, equal(element_count(x.shape()), 0), DType::boolean));
  const auto by_channel = [&](const Term& statistic, const char* name, int64_t otherwise) {
    return is_empty.choose(vector_or(c, name, x.shape()[1], otherwise), statistic.like(flattened(c.b, statistic)));
  };
  const Term mean = by_channel(moments.mean, "running_mean", 0);
  update_running(c, "running_mean", mean);
  update_running(c, "running_var", by_channel(moments.unbiased_variance, "running_var", 1));
  const Term inverse = 1 / (by_channel(moments.variance, "running_var", 1) + c["eps"].number()).sqrt();
  const Term scale = inverse * vector_or(c, "weight", x.shape()[1], 1);
  // The mean takes its gradient from the sum that the bias needs anyway, which spares backward a pass over x.
  const Term bias(c.b, vector_or(c, "bias", x.shape()[1], 0));
  const Value offset = c.detached(bias, bias - mean * c.detached(scale));
  const Term centred = Term(c.b, x) - c.b.along(c.detached(mean), 1, x.shape());
  return {centred * c.b.along(scale, 1, x.shape()) + c.b.along(offset, 1, x.shape()), c.detached(mean),
          c.detached(inverse)};
}

Values instance_norm(Call& c) {
  if (!c.flag("use_input_stats")) return with_running_statistics(c);
  const Value x = channel_input(c, c.has("weight") ? "weight" : "running_mean");
  const Moments moments = moments_of(c, x, axis_range(2, x.rank()));
  update_running(c, "running_mean", {c.b, flattened(c.b, mean_keeping(c, moments.mean, {0}))});
  update_running(c, "running_var", {c.b, flattened(c.b, mean_keeping(c, moments.unbiased_variance, {0}))});
  return in_groups(c, x, x.shape()[1]);
}

/// `x` with the axes of "normalized_shape" made one.
Value in_rows(Call& c, Value x) {
  const Shape normalised = c["normalized_shape"].numbers();
  if (normalised.empty()) bad_input(c.name(), ": normalized_shape cannot be empty");
  c.require_rank(x, std::ssize(normalised), 64, "the input");
  const int64_t lead = x.rank() - std::ssize(normalised);
  for (int64_t axis = lead; axis < x.rank(); ++axis) {
    x = c.with_size(x, axis, normalised[axis - lead], join_text("elements in dimension ", axis));
  }
  return c.b.reshape(x, joined(part(x.shape(), 0, lead), {element_count(normalised)}));
}

Shape out_of_rows(Value rows, const Shape& row) { return joined(part(rows.shape(), 0, rows.rank() - 1), row); }

Values layer_norm(Call& c) {
  const Value x = in_rows(c, input(c));
  const Expr& width = x.shape().back();
  const Values plain = standardised(c, x, {x.rank() - 1});
  const Value y = computes_in_float32(x.dtype())
                      ? c.b.add(Op::layer_norm, {x, vector_or(c, "weight", width, 1), vector_or(c, "bias", width, 0)},
                                ops::LayerNorm{c.real("eps")})
                      : affine(c, plain[0], x.rank() - 1);
  const Shape normalised = c["normalized_shape"].numbers();
  const Shape thin = out_of_rows(x, Shape(normalised.size(), 1));
  const auto statistic = [&](Value value) { return c.detached(c.b.reshape(value, thin)); };
  return {c.b.reshape(y, out_of_rows(x, normalised)), statistic(plain[1]), statistic(plain[2])};
}

Values rms_norm(Call& c) {
  const Value rows = in_rows(c, input(c));
  const int64_t last = rows.rank() - 1;
  const double least =
      rows.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Term x(c.b, rows);
  const Term scale = 1 / (Term(c.b, mean_keeping(c, x * x, {last})) + (c.has("eps") ? c.real("eps") : least)).sqrt();
  const Term y =
      x * c.b.expand(scale, x.shape()) * c.b.along(vector_or(c, "weight", x.shape()[last], 1), last, x.shape());
  return {c.b.reshape(y, out_of_rows(rows, c["normalized_shape"].numbers()))};
}

/// Scales each slice of "v" along "dim" to the length in "g". A dim of -1 stands for the whole tensor.
Value weight_norm(Call& c) {
  const Term v(c.b, input(c));
  Ints axes = axis_range(0, c.self().rank());
  if (c.integer("dim") != -1) std::erase(axes, c.axis("dim", c.self().rank()));
  const Term length = Term(c.b, reduce_keeping(c.b, Op::reduce_sum, v * v, axes)).sqrt();
  c.require_one_dtype({v, c["g"].tensor()});
  if (c["g"].tensor().rank() != 0 && c["g"].tensor().rank() != c.self().rank()) {
    unsupported(c.name(), ": g must have as many dimensions as v");
  }
  return v * c.b.expand(c.broadcast_to(c["g"].tensor(), length.shape()) / length, v.shape());
}

}  // namespace

void add_norm_rules(Rules& rules) {
  const auto norm = [&](std::initializer_list<const char*> names, Values (*build)(Call&), int64_t count) {
    rules.add(names, [=](Call& c) {
      Values results = part(build(c), 0, count);
      results[0] = c.carried_as(results[0], c.self().dtype());
      return results;
    });
  };
  const auto group_norm = [](Call& c) {
    return in_groups(c, channel_input(c, "weight"), c[c.has("group") ? "group" : "num_groups"].number());
  };
  norm({"batch_norm"}, batch_norm, 1);
  norm({"instance_norm"}, instance_norm, 1);
  norm({"group_norm"}, group_norm, 1);
  norm({"layer_norm"}, layer_norm, 1);
  norm({"rms_norm"}, rms_norm, 1);
  norm({"native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"}, batch_norm, 3);
  norm({"native_group_norm"}, group_norm, 3);
  norm({"native_layer_norm"}, layer_norm, 3);
  rules.add({"_weight_norm"}, weight_norm);
}

}  // namespace boxwright::import
