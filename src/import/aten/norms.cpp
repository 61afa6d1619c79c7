#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// The input's dtype, unless it is a half type and the parameters are float32.
DType parameter_dtype(Call& c) {
  for (const char* name : {"weight", "bias", "running_mean"}) {
    if (c.has(name) && c[name].tensor().dtype() == DType::f32 && is_half_type(c.self().dtype())) return DType::f32;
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

Value with_running_statistics(Call& c) {
  if (!c.has("running_mean") || !c.has("running_var")) bad_input(c.name(), ": expected running statistics");
  const Value x = channel_input(c, "running_mean");
  const Expr& channels = x.shape()[1];
  const Value variance = c.with_number(Op::add, vector_or(c, "running_var", channels, 1), c["eps"].number());
  const Value scale = c.b.add(Op::div, {vector_or(c, "weight", channels, 1), c.b.add(Op::sqrt, {variance})});
  const Value offset = c.b.add(Op::mul, {vector_or(c, "running_mean", channels, 0), scale});
  const Value shift = c.b.add(Op::sub, {vector_or(c, "bias", channels, 0), offset});
  const Value scaled = c.b.add(Op::mul, {x, c.b.along(scale, 1, x.shape())});
  return c.b.add(Op::add, {scaled, c.b.along(shift, 1, x.shape())});
}

Value in_groups(Call& c, Value x, const Expr& groups) {
  c.require_float32({x});
  const Expr& channels = x.shape()[1];
  c.require(less(0, groups), "expected at least one group");
  c.require(equal(mod(channels, groups), 0), "{} groups do not divide {} channels", {groups, channels});
  const Values operands{channels_last(c.b, x), vector_or(c, "weight", channels, 1), vector_or(c, "bias", channels, 0)};
  return channels_first(
      c.b, c.b.add(Op::group_norm, operands, {{"groups", groups}, {"epsilon", Expr::real(c.real("eps"))}}));
}

Value batch_norm(Call& c) {
  if (c.flag("training")) unsupported("batch_norm: training mode is not compiled; call model.eval()");
  return with_running_statistics(c);
}

Value instance_norm(Call& c) {
  if (!c.flag("use_input_stats")) return with_running_statistics(c);
  if (c.has("running_mean")) unsupported("instance_norm: training mode is not compiled; call model.eval()");
  const Value x = channel_input(c, "weight");
  return in_groups(c, x, x.shape()[1]);
}

Value layer_norm(Call& c) {
  Value x = input(c);
  const Shape normalised = c["normalized_shape"].numbers();
  c.require_rank(x, std::ssize(normalised), 64, "the input");
  c.require_float32({x});
  const int64_t lead = x.rank() - std::ssize(normalised);
  for (int64_t axis = lead; axis < x.rank(); ++axis) {
    x = c.with_size(x, axis, normalised[axis - lead], join_text("elements in dimension ", axis));
  }
  const Expr width = element_count(normalised);
  const Values operands{c.b.reshape(x, joined(part(x.shape(), 0, lead), {width})), vector_or(c, "weight", width, 1),
                        vector_or(c, "bias", width, 0)};
  return c.b.reshape(c.b.add(Op::layer_norm, operands, {{"epsilon", Expr::real(c.real("eps"))}}), x.shape());
}

}  // namespace

void add_norm_rules(Rules& rules) {
  const auto norm = [&](std::initializer_list<const char*> names, auto build) {
    rules.add(names, [=](Call& c) { return c.carried_as(build(c), c.self().dtype()); });
  };
  norm({"batch_norm"}, batch_norm);
  norm({"instance_norm"}, instance_norm);
  norm({"group_norm"}, [](Call& c) { return in_groups(c, channel_input(c, "weight"), c["num_groups"].number()); });
  norm({"layer_norm"}, layer_norm);
}

}  // namespace boxwright::import
