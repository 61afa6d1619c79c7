// Random numbers. The host's generator draws them when the program runs, so a seed gives eager's.
#include <cmath>

#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// Of a factory's result, or of the tensor that is filled.
Type type_to_fill(Call& c, DType otherwise) {
  if (c.has("size")) return {c.dtype_or(otherwise), c.checked_shape(c["size"])};
  return {c.dtype_or(c.self().dtype()), c.self().shape()};
}

/// `names` are the distribution's arguments. A factory has none of them, and takes the defaults.
Value draw_floats(Call& c, const std::string& distribution, std::initializer_list<const char*> names) {
  const Type type = type_to_fill(c, c.default_float());
  if (!is_float(type.dtype)) bad_input(c.name(), ": expected a floating-point dtype, got ", type.dtype);
  Shape arguments;
  for (const char* name : names) {
    if (c.has(name)) arguments.push_back(c[name].number());
  }
  return c.draw(distribution, arguments, type);
}

Value draw_integers(Call& c) {
  const Expr low = c.has("low") ? c["low"].number() : 0;
  const Expr& high = c["high"].number();
  c.require(less(low, high), "there is no integer from {} up to {}", {low, high});
  return c.draw("random_", {low, high}, type_to_fill(c, DType::i64));
}

Expr probability(Call& c) {
  const Expr& p = c["p"].number();
  c.require(both(less_equal(0, p), less_equal(p, 1)), "expected a probability from 0 to 1, got {}", {p});
  return p;
}

bool drops(Call& c) {
  probability(c);
  return c.flag("train") && c.real("p") > 0;
}

/// 1 for what stays and 0 for what is dropped: each element, or each channel of each image.
Term survivors(Call& c) {
  const Value x = c.self();
  if (!is_float(x.dtype())) bad_input(c.name(), ": expected a floating-point tensor, got ", x.dtype());
  Shape shape = x.shape();
  if (c.name().starts_with("feature")) {
    c.require_rank(x, 2, 64, "the input");
    std::fill(shape.begin() + 2, shape.end(), 1);
  }
  return {c.b, c.draw("bernoulli_", {Expr::real(1 - c.real("p"))}, {x.dtype(), shape})};
}

Value dropout(Call& c) {
  if (!drops(c)) return c.self();
  const Term x(c.b, c.self());
  const double p = c.real("p");
  if (p == 1) return x * 0;
  const Term kept = survivors(c);
  if (c.name().find("alpha") == std::string::npos) return x * c.b.expand(kept / (1 - p), x.shape());
  constexpr double kSaturation = 1.7580993408473766;  // What SELU tends to, negated.
  const double scale = 1 / std::sqrt((kSaturation * kSaturation * p + 1) * (1 - p));
  const Term shift = (kept - 1) * (kSaturation * scale) + kSaturation * scale * p;
  return x * c.b.expand(kept * scale, x.shape()) + c.b.expand(shift, x.shape());
}

Values native_dropout(Call& c) {
  if (c.has("train") && !c.flag("train")) return {c.self(), c.b.full(c.self().shape(), 1, DType::boolean)};
  probability(c);
  const Term x(c.b, c.self());
  const Term kept(c.b, c.draw("bernoulli_", {Expr::real(1 - c.real("p"))}, {DType::boolean, x.shape()}));
  return {x * kept.to(x.dtype()) * (c.real("p") == 1 ? 0 : 1 / (1 - c.real("p"))), kept};
}

}  // namespace

void add_random_rules(Rules& rules) {
  rules.add({"rand", "rand_like", "uniform"}, [](Call& c) { return draw_floats(c, "uniform_", {"from", "to"}); });
  rules.add({"randn", "randn_like", "normal"}, [](Call& c) { return draw_floats(c, "normal_", {"mean", "std"}); });
  rules.add({"exponential"}, [](Call& c) { return draw_floats(c, "exponential_", {"lambd"}); });
  rules.add({"randint", "randint_like"}, draw_integers);
  rules.add({"randperm"}, [](Call& c) {
    const Shape shape = c.checked_shape(c["n"]);
    return c.draw("randperm", shape, {c.dtype_or(DType::i64), shape});
  });
  rules.add({"bernoulli"}, [](Call& c) {
    if (!c.has("p") || c["p"].is_tensor())
      unsupported("bernoulli: random draws with a tensor of probabilities are not compiled");
    return c.draw("bernoulli_", {probability(c)}, c.self().type());
  });
  rules.add({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}, dropout, Aliasing::convert);
  rules.add({"native_dropout"}, native_dropout);
}

}  // namespace boxwright::import
