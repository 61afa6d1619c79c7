#include <numbers>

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

Value shifted_relu6(Call& c, Value x) { return clamp(c, c.with_number(Op::add, x, 3), 0, 6); }

Value log_one_plus_exp(Call& c, Value x) { return c.b.add(Op::log1p, {c.b.add(Op::exp, {x})}); }

Value gelu(Call& c) {
  const Value x = float_self(c);
  Value step;
  if (c["approximate"].text() == "tanh") {
    const Value cube = c.b.add(Op::mul, {c.b.add(Op::mul, {x, x}), x});
    const Value inner = c.b.add(Op::add, {x, times(c, cube, 0.044715)});
    step = c.b.add(Op::tanh, {times(c, inner, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
  } else {
    step = c.b.add(Op::erf, {times(c, x, std::numbers::sqrt2 / 2)});
  }
  return c.b.add(Op::mul, {times(c, x, 0.5), c.with_number(Op::add, step, 1)});
}

Value elu(Call& c) {
  const Value x = float_self(c);
  const Value curve = c.b.add(Op::expm1, {times(c, x, c.real("input_scale"))});
  return if_above(c, x, 0, times(c, x, c.real("scale")), times(c, curve, c.real("alpha") * c.real("scale")));
}

Value softplus(Call& c) {
  const Value x = float_self(c);
  const Value steep = times(c, x, c.real("beta"));
  const Value smooth = c.with_number(Op::div, log_one_plus_exp(c, steep), c["beta"].number());
  return if_above(c, steep, c["threshold"].number(), x, smooth);
}

Value prelu(Call& c) {
  const Value x = float_self(c);
  const Value weight = c["weight"].tensor();
  const Shape trailing(std::max<int64_t>(x.rank() - 2, 0), 1);
  const Shape shape = x.rank() < 2 ? Shape{} : joined({element_count(weight.shape())}, trailing);
  if (x.rank() < 2) c.require(equal(element_count(weight.shape()), 1), "expected one weight");
  const Values v = c.operands({{x}, {c.b.reshape(weight, shape)}}, x.dtype());
  return if_above(c, v[0], 0, v[0], c.b.add(Op::mul, v));
}

Value dropout(Call& c) {
  if (c.flag("train") && c.real("p") > 0) unsupported(c.name(), ": training mode is not compiled; call model.eval()");
  return c.self();
}

}  // namespace

Value clamp(Call& call, Value x, double low, double high) {
  return call.with_number(Op::minimum, call.with_number(Op::maximum, x, Expr::real(low)), Expr::real(high));
}

void add_activation_rules(Rules& rules) {
  rules.add({"relu"}, [](Call& c) { return c.with_number(Op::maximum, c.self(), 0); });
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
  rules.add({"mish"}, [](Call& c) {
    return c.b.add(Op::mul, {float_self(c), c.b.add(Op::tanh, {log_one_plus_exp(c, c.self())})});
  });
  rules.add({"gelu"}, gelu);
  rules.add({"elu"}, elu);
  rules.add({"softplus"}, softplus);
  rules.add({"prelu"}, prelu);
  rules.add({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}, dropout, Aliasing::convert);
}

}  // namespace boxwright::import
