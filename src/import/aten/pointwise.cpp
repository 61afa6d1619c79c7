// Arithmetic, comparisons and logic, with PyTorch's promotion and broadcasting.
#include <cmath>
#include <limits>
#include <numbers>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Values promoted_pair(Call& c) { return c.operands({c.at(0), c.at(1)}, c.common_dtype({c.at(0), c.at(1)})); }

Values floating_pair(Call& c) { return c.operands({c.at(0), c.at(1)}, c.floating(c.common_dtype({c.at(0), c.at(1)}))); }

Value numeric(Call& c, Op op, const Values& operands) {
  if (operands[0].dtype() == DType::boolean) bad_input(c.name(), ": is not defined on bool tensors");
  return c.b.add(op, operands);
}

Value bitwise(Call& c, Op op, const Values& operands) {
  if (is_float(operands[0].dtype())) bad_input(c.name(), ": is not defined on ", operands[0].dtype(), " tensors");
  return c.b.add(op, operands);
}

Value reciprocal(Call& c, Value x) { return c.b.add(Op::div, {c.b.full_like(x, 1), x}); }

Value scaled(Call& c, Value x, std::string_view factor) {
  return !c.has(factor) || c[factor].number() == 1 ? x : c.with_number(Op::mul, x, c[factor].number());
}

Value divide(Call& c) {
  if (!c.has("rounding_mode")) return c.b.add(Op::div, floating_pair(c));
  return numeric(c, c["rounding_mode"].text() == "floor" ? Op::floor_div : Op::trunc_div, promoted_pair(c));
}

/// ATen computes the common exponents without pow(), and the results differ in the last bit.
Value power(Call& c) {
  const Values operands = promoted_pair(c);
  const Value x = operands[0];
  const auto exponent = c.at(1).is_tensor() ? std::nullopt : c.at(1).number().as_real();
  if (exponent && *exponent < 0 && !is_float(x.dtype())) bad_input("pow: integers have no negative powers");
  if (exponent == 2) return c.b.add(Op::mul, {x, x});
  if (exponent == 3) return c.b.add(Op::mul, {c.b.add(Op::mul, {x, x}), x});
  if (exponent == 0.5) return c.b.add(Op::sqrt, {x});
  // At zero, the slopes of two steps would not multiply to that of the power.
  const auto as_one_step = [&](Value value) { return c.detached(value, c.b.add(Op::pow, operands)); };
  if (exponent == -0.5) return as_one_step(reciprocal(c, c.b.add(Op::sqrt, {x})));
  if (exponent == -1) return reciprocal(c, x);
  if (exponent == -2) return as_one_step(reciprocal(c, c.b.add(Op::mul, {x, x})));
  return numeric(c, Op::pow, operands);
}

/// Where the gradient goes at a bound depends on the version of PyTorch. In older ones the input takes all of it. In
/// newer ones it takes none from a number, and shares it with a tensor unless the two bounds meet.
Value clamp_between(Call& c) {
  if (!c.has("min") && !c.has("max")) bad_input("clamp: expected at least one of min and max");
  Argument::List given{c.at(0)};
  for (const char* name : {"min", "max"}) {
    if (c.has(name)) given.push_back(c[name]);
  }
  const DType dtype = c.common_dtype(given);
  given[0] = {c.b.cast(c.self(), dtype)};
  const Values v = c.operands(given, dtype);
  const Term x(c.b, v[0]);
  const Term low(c.b, v[1]);
  const Term high(c.b, v.back());
  const bool has_both = v.size() == 3;
  const auto bounded = [&](Value value, Value least, bool shares) {
    const auto limit = [&](Op op, Value bound) {
      value = shares ? c.b.add(op, {value, bound}) : c.extreme(op, {value, bound}, 1);
    };
    if (c.has("min")) limit(Op::maximum, least);
    if (c.has("max")) limit(Op::minimum, high);
    return Term(c.b, value);
  };

  if (c.flag("first_takes_ties")) return bounded(x, has_both ? gated(c, low, low < high) : low, false);
  if (!given[1].is_tensor()) {
    return bounded(gated(c, x, has_both ? (low < x) & (x < high) : c.has("min") ? low < x : x < high), low, false);
  }
  const Term shared = bounded(x, low, true);
  return has_both ? c.detached(shared, low.equals(high).choose(bounded(x, low, false), shared)) : shared;
}

Value is_nan(Call& c, Value x) { return c.b.add(Op::ne, {x, x}); }

/// op(|x|, infinity), or `otherwise` for dtypes that have no infinity.
Value against_infinity(Call& c, Op op, bool otherwise) {
  if (!is_float(c.self().dtype())) return c.b.full(c.self().shape(), otherwise, DType::boolean);
  return c.with_number(op, c.b.add(Op::abs, {c.self()}), Expr::real(kInfinity));
}

double largest_finite(DType dtype) {
  if (is_half(dtype)) return dtype == DType::f16 ? 0x1.ffcp15 : 0x1.fep127;
  return dtype == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
}

Value nan_to_num(Call& c) {
  Value x = c.self();
  if (!is_float(x.dtype())) return x;
  const double most = largest_finite(x.dtype());
  const auto replace = [&](Value condition, const char* name, double otherwise) {
    x = c.b.add(Op::where, {condition, c.b.full_like(x, c.has(name) ? c[name].number() : Expr::real(otherwise)), x});
  };
  replace(is_nan(c, c.self()), "nan", 0);
  replace(c.with_number(Op::eq, c.self(), Expr::real(kInfinity)), "posinf", most);
  replace(c.with_number(Op::eq, c.self(), Expr::real(-kInfinity)), "neginf", -most);
  return x;
}

Value sign(Call& c) {
  const Value x = c.self();
  if (x.dtype() == DType::boolean) return x;
  const Value zero = c.b.full_like(x, 0);
  const auto below = [&](Value a, Value b) { return c.b.cast(c.b.add(Op::lt, {a, b}), x.dtype()); };
  return with_zero_gradient(c, c.b.add(Op::sub, {below(zero, x), below(x, zero)}), x);
}

Value lerp(Call& c) {
  const Values v = c.operands({c.at(0), c.at(1), c.at(2)}, c.self().dtype());
  const Value gap = c.b.add(Op::sub, {v[1], v[0]});
  // Each half is measured from its own end, so that weights 0 and 1 are exact.
  const Value near_start = c.b.add(Op::add, {v[0], c.b.add(Op::mul, {v[2], gap})});
  const Value near_end = c.b.add(Op::add, {v[1], c.b.add(Op::mul, {c.with_number(Op::sub, v[2], 1), gap})});
  const Value small = c.with_number(Op::lt, c.b.add(Op::abs, {v[2]}), Expr::real(0.5));
  return c.b.add(Op::where, {small, near_start, near_end});
}

void add_unary_rules(Rules& rules) {
  for (const auto& [name, op] : std::initializer_list<std::pair<const char*, Op>>{{"exp", Op::exp},
                                                                                  {"expm1", Op::expm1},
                                                                                  {"log", Op::log},
                                                                                  {"log2", Op::log2},
                                                                                  {"log1p", Op::log1p},
                                                                                  {"sqrt", Op::sqrt},
                                                                                  {"sin", Op::sin},
                                                                                  {"cos", Op::cos},
                                                                                  {"tanh", Op::tanh},
                                                                                  {"erf", Op::erf},
                                                                                  {"sigmoid", Op::sigmoid}}) {
    rules.add({name}, [op = op](Call& c) { return c.b.add(op, {floating_self(c)}); });
  }
  for (const auto& [name, op] : std::initializer_list<std::pair<const char*, Op>>{
           {"floor", Op::floor}, {"ceil", Op::ceil}, {"trunc", Op::trunc}}) {
    rules.add({name}, [op = op](Call& c) { return is_float(c.self().dtype()) ? c.b.add(op, {c.self()}) : c.self(); });
  }
  rules.add({"neg"}, [](Call& c) { return numeric(c, Op::neg, {c.self()}); });
  rules.add({"abs"}, [](Call& c) { return numeric(c, Op::abs, {c.self()}); });
  rules.add({"sign", "sgn"}, sign);
  rules.add({"reciprocal"}, [](Call& c) { return reciprocal(c, floating_self(c)); });
  rules.add({"rsqrt"}, [](Call& c) { return reciprocal(c, c.b.add(Op::sqrt, {floating_self(c)})); });
  rules.add({"log10"}, [](Call& c) {
    return c.with_number(Op::div, c.b.add(Op::log, {floating_self(c)}), Expr::real(std::numbers::ln10));
  });
  rules.add({"exp2"}, [](Call& c) {
    const Value x = floating_self(c);
    return c.b.add(Op::pow, {c.b.full_like(x, 2), x});
  });
  rules.add({"isnan"}, [](Call& c) { return is_nan(c, c.self()); });
  rules.add({"isinf"}, [](Call& c) { return against_infinity(c, Op::eq, false); });
  rules.add({"isfinite"}, [](Call& c) { return against_infinity(c, Op::lt, true); });
  rules.add({"nan_to_num"}, nan_to_num);
}

void add_arithmetic_rules(Rules& rules) {
  rules.add({"add"}, [](Call& c) {
    const Values v = promoted_pair(c);
    return c.b.add(Op::add, {v[0], scaled(c, v[1], "alpha")});
  });
  rules.add({"sub", "rsub"}, [](Call& c) {
    Values v = promoted_pair(c);
    if (c.name() == "rsub") std::swap(v[0], v[1]);
    return numeric(c, Op::sub, {v[0], scaled(c, v[1], "alpha")});
  });
  rules.add({"mul"}, [](Call& c) { return c.b.add(Op::mul, promoted_pair(c)); });
  rules.add({"div", "true_divide"}, divide);
  rules.add({"floor_divide"}, [](Call& c) { return numeric(c, Op::floor_div, promoted_pair(c)); });
  rules.add({"remainder"}, [](Call& c) { return numeric(c, Op::remainder, promoted_pair(c)); });
  rules.add({"fmod"}, [](Call& c) { return numeric(c, Op::fmod, promoted_pair(c)); });
  rules.add({"pow"}, power);
  rules.add({"atan2"}, [](Call& c) { return c.b.add(Op::atan2, floating_pair(c)); });
  rules.add({"minimum"}, [](Call& c) { return c.b.add(Op::minimum, promoted_pair(c)); });
  rules.add({"maximum"}, [](Call& c) { return c.b.add(Op::maximum, promoted_pair(c)); });
  rules.add({"clamp", "clip", "clamp_min", "clamp_max"}, clamp_between);
  rules.add({"lerp"}, lerp);
  rules.add({"addcmul", "addcdiv"}, [](Call& c) {
    const Argument::List all{c.at(0), c.at(1), c.at(2)};
    const Values v = c.operands(all, c.common_dtype(all));
    const Op op = c.name() == "addcmul" ? Op::mul : Op::div;
    return c.b.add(Op::add, {v[0], c.b.add(op, {scaled(c, v[1], "value"), v[2]})});
  });
}

void add_logic_rules(Rules& rules) {
  const auto comparison = [](Op op, bool swapped) {
    return [=](Call& c) {
      const Values v = promoted_pair(c);
      return c.b.add(op, {v[swapped ? 1 : 0], v[swapped ? 0 : 1]});
    };
  };
  rules.add({"eq"}, comparison(Op::eq, false));
  rules.add({"ne"}, comparison(Op::ne, false));
  rules.add({"lt"}, comparison(Op::lt, false));
  rules.add({"le"}, comparison(Op::le, false));
  rules.add({"gt"}, comparison(Op::lt, true));
  rules.add({"ge"}, comparison(Op::le, true));

  const auto on_bits = [](Op op) { return [=](Call& c) { return bitwise(c, op, promoted_pair(c)); }; };
  rules.add({"bitwise_and", "__and__"}, on_bits(Op::bit_and));
  rules.add({"bitwise_or", "__or__"}, on_bits(Op::bit_or));
  rules.add({"bitwise_xor", "__xor__"}, on_bits(Op::bit_xor));
  rules.add({"bitwise_not"}, [](Call& c) { return bitwise(c, Op::bit_not, {c.self()}); });

  const auto on_truth = [](Op op) {
    return [=](Call& c) { return c.b.add(op, c.operands({c.at(0), c.at(1)}, DType::boolean)); };
  };
  rules.add({"logical_and"}, on_truth(Op::bit_and));
  rules.add({"logical_or"}, on_truth(Op::bit_or));
  rules.add({"logical_xor"}, on_truth(Op::bit_xor));
  rules.add({"logical_not"}, [](Call& c) { return c.b.add(Op::bit_not, {c.b.cast(c.self(), DType::boolean)}); });
}

}  // namespace

Term floating_self(Call& call) { return Term(call.b, call.self()).to(call.floating(call.self().dtype())); }

void add_pointwise_rules(Rules& rules) {
  add_unary_rules(rules);
  add_arithmetic_rules(rules);
  add_logic_rules(rules);
}

}  // namespace boxwright::import
