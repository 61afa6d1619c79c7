#include <numbers>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Value float_self(Call& c) {
  if (!is_float(c.self().dtype())) bad_input(c.name(), ": expected a floating-point tensor, got ", c.self().dtype());
  return c.self();
}

Value times(Call& c, Value x, double factor) { return c.with_number(Op::mul, x, Expr::real(factor)); }

Value if_above(Call& c, Value x, const Expr& threshold, Value then, Value otherwise) {
  return c.b.add(Op::where, {c.b.add(Op::lt, {c.b.full_like(x, threshold), x}), then, otherwise});
}

/// `x`, for a branch that is not taken above `threshold`, and whose slope overflows there.
Term unless_above(Call& c, Value x, const Expr& threshold) { return gated(c, x, ~(threshold < Term(c.b, x))); }

Value shifted_relu6(Call& c, Value x) { return clamp(c, c.with_number(Op::add, x, 3), 0, 6); }

Value log_one_plus_exp(Call& c, Value x) { return c.b.add(Op::log1p, {c.b.add(Op::exp, {x})}); }

Value gelu(Call& c) {
  const Value x = float_self(c);
  Value step;
  if (c["approximate"].text() == "tanh") {
    const Value cube = c.b.add(Op::mul, {c.b.add(Op::mul, {x, x}), x});
    const Value inner = c.b.add(Op::add, {x, times(c, cube, 0.044715)});
    step = c.b.add(Op::tanh, {times(c, inner, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
  } else if (c["approximate"].text() == "none") {
    step = c.b.add(Op::erf, {times(c, x, std::numbers::sqrt2 / 2)});
  } else {
    bad_input("gelu: expected 'none' or 'tanh' for approximate, got '", c["approximate"].text(), "'");
  }
  return c.b.add(Op::mul, {times(c, x, 0.5), c.with_number(Op::add, step, 1)});
}

Value elu(Call& c) {
  const Value x = float_self(c);
  const Value curve = c.b.add(Op::expm1, {times(c, unless_above(c, x, 0), c.real("input_scale"))});
  return if_above(c, x, 0, times(c, x, c.real("scale")), times(c, curve, c.real("alpha") * c.real("scale")));
}

Value softplus(Call& c) {
  const Value x = float_self(c);
  const Value steep = times(c, x, c.real("beta"));
  const Expr& threshold = c["threshold"].number();
  const Value smooth = log_one_plus_exp(c, unless_above(c, steep, threshold));
  return if_above(c, steep, threshold, x, c.with_number(Op::div, smooth, c["beta"].number()));
}

Term mish(Call& c) {
  const Term x(c.b, float_self(c));
  const Term gate = x.like(log_one_plus_exp(c, x)).apply(Op::tanh);
  return with_slopes(c, x * gate, {{x, gate + x * x.apply(Op::sigmoid) * (1 - gate * gate)}});
}

Value prelu(Call& c) {
  const Value x = float_self(c);
  const Value weight = c["weight"].tensor();
  c.require_rank(weight, 0, 1, "the weight");
  c.require_one_dtype({x, weight});
  const Shape trailing(std::max<int64_t>(x.rank() - 2, 0), 1);
  const Shape shape = x.rank() < 2 ? Shape{} : joined({element_count(weight.shape())}, trailing);
  if (x.rank() < 2) c.require(equal(element_count(weight.shape()), 1), "expected one weight");
  return if_above(c, x, 0, x, c.b.add(Op::mul, {x, c.broadcast_to(c.b.reshape(weight, shape), x.shape())}));
}

Term celu(Call& c) {
  if (c.real("alpha") == 0) bad_input("celu: alpha cannot be 0");
  const Term x(c.b, float_self(c));
  return (0 < x).choose(x, (unless_above(c, x, 0) * (1 / c.real("alpha"))).apply(Op::expm1) * c.real("alpha"));
}

Term glu(Call& c) {
  const Value x = float_self(c);
  c.require_rank(x, 1, 64, "the input");
  const int64_t axis = c.axis("dim", x.rank());
  c.require(equal(mod(x.shape()[axis], 2), 0), "cannot halve a dimension of size {}", {x.shape()[axis]});
  const Expr half = floor_div(x.shape()[axis], 2);
  return c.b.slice(x, axis, 0, half) * Term(c.b, c.b.slice(x, axis, half, half)).apply(Op::sigmoid);
}

Term shrink(Call& c) {
  const Term x(c.b, float_self(c));
  const double limit = c.real("lambd");
  if (c.name() == "hardshrink") return (x.abs() <= limit).choose(0, x);
  if (limit < 0) bad_input("softshrink: lambd cannot be negative");
  return (x.abs() <= limit).choose(0, (0 < x).choose(x - limit, x + limit));
}

Value rrelu(Call& c) {
  if (c.flag("training")) unsupported(c.name(), ": training mode is not compiled; call model.eval()");
  if (c.real("lower") > c.real("upper")) bad_input(c.name(), ": the lower bound is above the upper");
  return if_above(c, float_self(c), 0, c.self(), times(c, c.self(), (c.real("lower") + c.real("upper")) / 2));
}

}  // namespace

Value clamp(Call& call, Value x, double low, double high) {
  const Value raised = call.extreme(Op::maximum, {x, call.b.full_like(x, Expr::real(low))}, 0);
  return call.extreme(Op::minimum, {raised, call.b.full_like(x, Expr::real(high))}, 0);
}

void add_activation_rules(Rules& rules) {
  rules.add({"relu"}, [](Call& c) { return c.extreme(Op::maximum, {c.self(), c.b.full_like(c.self(), 0)}, 0); });
  rules.add({"relu6"}, [](Call& c) { return clamp(c, c.self(), 0, 6); });
  rules.add({"hardtanh"}, [](Call& c) { return clamp(c, c.self(), c.real("min_val"), c.real("max_val")); });
  rules.add({"hardsigmoid"}, [](Call& c) { return c.with_number(Op::div, shifted_relu6(c, float_self(c)), 6); });
  rules.add({"hardswish"}, [](Call& c) {
    return c.with_number(Op::div, c.b.add(Op::mul, {float_self(c), shifted_relu6(c, c.self())}), 6);
  });
  rules.add({"leaky_relu"}, [](Call& c) {
    return if_above(c, float_self(c), 0, c.self(), times(c, c.self(), c.real("negative_slope")));
  });
  rules.add({"silu"}, [](Call& c) { return c.b.add(Op::mul, {float_self(c), c.b.add(Op::sigmoid, {c.self()})}); });
  rules.add({"mish"}, mish);
  rules.add({"gelu"}, gelu);
  rules.add({"elu"}, elu);
  rules.add({"celu"}, celu);
  rules.add({"rrelu"}, rrelu);
  rules.add({"glu"}, glu);
  rules.add({"hardshrink", "softshrink"}, shrink);
  rules.add({"threshold"}, [](Call& c) {
    const Term x(c.b, c.self());
    return (x <= c["threshold"].number()).choose(c["value"].number(), x);
  });
  rules.add({"log_sigmoid"}, [](Call& c) {
    const Term x(c.b, float_self(c));
    return x.at_most(0) - log_one_plus_exp(c, -x.abs());
  });
  rules.add({"softplus"}, softplus);
  rules.add({"prelu"}, prelu);
}

}  // namespace boxwright::import
