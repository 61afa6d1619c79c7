// Random numbers. The host's generator draws them when the program runs, so a seed gives eager's.
//
// Eager fills a tensor in the order of its memory.
#include <cmath>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Term draw(Call& c, const std::string& distribution, const Shape& arguments, const Type& type) {
  Ints order = c.memory->order();
  if (order.size() != type.shape.size()) order = axis_range(0, std::ssize(type.shape));
  const Shape stored = permuted(type.shape, order);
  // Eager has another algorithm for normal numbers that do not follow each other in row-major order.
  const bool is_strided = distribution == "normal_" && !c.memory->is_contiguous();
  const Value numbers = c.draw(is_strided ? "strided_normal_" : distribution, arguments, {type.dtype, stored});
  return {c.b, c.b.permute(numbers, inverse_order(order))};
}

/// Each tensor that lends more than its shape gets a gradient of zeros.
Value with_zero_gradients(Call& c, Value numbers) {
  for (const char* name : {"self", "mean", "std", "p"}) {
    if (c[name].is_tensor() && !c.name().ends_with("_like")) numbers = with_zero_gradient(c, numbers, c[name].tensor());
  }
  return numbers;
}

void require_all(Call& c, const Term& holds, const std::string& message) {
  const Value failures = c.b.add(Op::reduce_sum, {flattened(c.b, (~holds).to(DType::i64))}, ops::Reduce{{0}});
  c.require(equal(c.item(failures), 0), message);
}

DType float_dtype(Call& c, DType dtype) {
  if (!is_float(dtype)) bad_input(c.name(), ": expected a floating-point dtype, got ", dtype);
  return dtype;
}

/// Of a factory's result, or of the tensor that is filled.
Type type_to_fill(Call& c, DType otherwise) {
  if (c.has("size")) return {c.dtype_or(otherwise), c.checked_shape(c["size"])};
  return {c.dtype_or(c.self().dtype()), c.self().shape()};
}

Expr number_or(Call& c, std::string_view name, int64_t otherwise) {
  if (!c.has(name)) return otherwise;
  return c[name].is_tensor() ? c.item(c[name].tensor()) : c[name].number();
}

Value draw_floats(Call& c, const std::string& distribution, const Shape& arguments) {
  const Type type = type_to_fill(c, c.default_float());
  return with_zero_gradients(c, draw(c, distribution, arguments, {float_dtype(c, type.dtype), type.shape}));
}

Value uniform(Call& c) {
  const Shape range{number_or(c, "from", 0), number_or(c, "to", 1)};
  c.require(less_equal(range[0], range[1]), "there is no number from {} up to {}", range);
  return draw_floats(c, "uniform_", range);
}

Value exponential(Call& c) {
  const Expr rate = number_or(c, "lambd", 1);
  c.require(less(0, rate), "expected a positive rate, got {}", {rate});
  return draw_floats(c, "exponential_", {rate});
}

Value normal(Call& c) {
  const Argument& mean = c["mean"];
  const Argument& spread = c["std"];
  const Expr deviation = spread.is_tensor() ? 1 : number_or(c, "std", 1);
  c.require(less_equal(0, deviation), "a standard deviation cannot be negative, got {}", {deviation});
  if (!mean.is_tensor() && !spread.is_tensor()) return draw_floats(c, "normal_", {number_or(c, "mean", 0), deviation});

  const DType dtype = float_dtype(c, (mean.is_tensor() ? mean : spread).tensor().dtype());
  const Values v = c.operands({mean, spread}, dtype);
  if (spread.is_tensor()) require_all(c, 0 <= Term(c.b, spread.tensor()), "a standard deviation cannot be negative");
  const Term numbers = draw(c, "normal_", {0, deviation}, v[0].type());
  return with_zero_gradients(c, c.detached((spread.is_tensor() ? numbers * v[1] : numbers) + v[0]));
}

Value integers(Call& c) {
  const Shape range{number_or(c, "low", 0), convert(number_or(c, "high", 0), ExprType::integer)};
  c.require(less(range[0], range[1]), "there is no integer from {} up to {}", range);
  return draw(c, "random_", range, type_to_fill(c, DType::i64));
}

Expr probability(Call& c) {
  const Expr& p = c["p"].number();
  c.require(both(less_equal(0, p), less_equal(p, 1)), "expected a probability from 0 to 1, got {}", {p});
  return p;
}

/// For a tensor of probabilities, eager compares each with a uniform number.
Value bernoulli(Call& c) {
  const Value x = c.self();
  if (c.has("p") && !c["p"].is_tensor()) {
    return with_zero_gradients(c, draw(c, "bernoulli_", {probability(c)}, x.type()));
  }
  const Value given = c.has("p") ? c["p"].tensor() : x;
  const DType precision = float_dtype(c, given.dtype()) == DType::f64 ? DType::f64 : DType::f32;
  const Term p(c.b, c.broadcast_to(c.b.cast(given, precision), x.shape()));
  require_all(c, (0 <= p) & (p <= 1), "expected probabilities from 0 to 1");
  return with_zero_gradients(c, (draw(c, "uniform_", {}, {precision, x.shape()}) < p).to(x.dtype()));
}

bool drops(Call& c) {
  probability(c);
  return c.flag("train") && c.real("p") > 0;
}

/// 1 for what stays and 0 for what is dropped: each element, or each channel of each image.
Term survivors(Call& c) {
  const Value x = c.self();
  const DType dtype = float_dtype(c, x.dtype());
  const Shape chance{Expr::real(1 - c.real("p"))};
  if (!c.name().starts_with("feature")) return draw(c, "bernoulli_", chance, x.type());

  c.require_rank(x, 2, 64, "the input");
  const Shape channels = joined({x.shape()[1]}, Shape(x.rank() - 2, 1));
  // Nothing is drawn for images without pixels.
  const Expr images = select(equal(element_count(x.shape()), 0), 0, x.shape()[0]);
  const Value kept = c.draw("bernoulli_", chance, {dtype, joined({images}, channels)});
  return {c.b, c.b.concat({kept, c.b.full(joined({x.shape()[0] - images}, channels), 0, dtype)}, 0)};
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
  const Term kept = draw(c, "bernoulli_", {Expr::real(1 - c.real("p"))}, {DType::boolean, x.shape()});
  return {x * kept.to(x.dtype()) * (c.real("p") == 1 ? 0 : 1 / (1 - c.real("p"))), kept};
}

}  // namespace

void add_random_rules(Rules& rules) {
  rules.add({"rand", "rand_like", "uniform"}, uniform);
  rules.add({"randn", "randn_like", "normal"}, normal);
  rules.add({"exponential"}, exponential);
  rules.add({"randint", "randint_like"}, integers);
  rules.add({"randperm"}, [](Call& c) {
    const Shape shape = c.checked_shape(c["n"]);
    return c.draw("randperm", shape, {c.dtype_or(DType::i64), shape});
  });
  rules.add({"bernoulli"}, bernoulli);
  rules.add({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}, dropout, Aliasing::convert);
  rules.add({"native_dropout"}, native_dropout);
}

}  // namespace boxwright::import
