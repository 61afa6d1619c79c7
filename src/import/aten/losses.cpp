// Losses, which a model may compute in eval mode too: as matching costs, or for validation.
#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

enum class Reduction : uint8_t { none, mean, sum };

Reduction reduction_of(Call& c) {
  const int64_t code = c.integer("reduction");
  if (code < 0 || code > 2) bad_input(c.name(), ": unknown reduction ", code);
  return static_cast<Reduction>(code);
}

Term total(Builder& b, Value x) { return {b, b.add(Op::reduce_sum, {x}, ops::Reduce{axis_range(0, x.rank())})}; }

Term reduced(Call& c, const Term& losses) {
  if (reduction_of(c) == Reduction::none) return losses;
  const Term sum = total(c.b, losses);
  return reduction_of(c) == Reduction::sum ? sum : sum / element_count(losses.shape());
}

DType loss_dtype(Call& c, DType dtype) {
  if (!is_float(dtype)) bad_input(c.name(), ": expected floating-point tensors, got ", dtype);
  return dtype;
}

Term error_of(Call& c) {
  const Argument::List pair{c.at(0), c["target"]};
  const Values v = c.operands(pair, loss_dtype(c, c.common_dtype(pair)));
  return Term(c.b, v[0]) - v[1];
}

Term smooth_l1(Call& c) {
  const double beta = c.real("beta");
  if (beta < 0) bad_input(c.name(), ": beta cannot be negative");
  const Term error = error_of(c);
  const Term gap = error.abs();
  if (beta == 0) return reduced(c, gap);
  const Term loss = (gap < beta).choose(0.5 * gap * gap / beta, gap - 0.5 * beta);
  // Unlike that of abs(), this slope passes on a NaN, by which a training loop knows to skip its step.
  return reduced(c, with_slopes(c, loss, {{error, (error / beta).at_least(-1).at_most(1)}}));
}

Term huber(Call& c) {
  const double delta = c.real("delta");
  if (delta <= 0) bad_input(c.name(), ": delta must be positive");
  const Term error = error_of(c);
  const Term gap = error.abs();
  const Term loss = (gap < delta).choose(0.5 * gap * gap, delta * (gap - 0.5 * delta));
  return reduced(c, with_slopes(c, loss, {{error, error.at_least(-delta).at_most(delta)}}));
}

/// The tensor argument `name`, with the dtype and shape of `x`.
Term laid_like(Call& c, std::string_view name, const Term& x) {
  return {c.b, c.broadcast_to(c.b.cast(c[name].tensor(), x.dtype()), x.shape())};
}

Term weighted(Call& c, const Term& losses) {
  return c.has("weight") ? losses * laid_like(c, "weight", losses) : losses;
}

Term binary_cross_entropy(Call& c) {
  c.require_one_dtype({c.self(), c["target"].tensor()});
  const Term p = Term(c.b, c.self()).to(loss_dtype(c, c.self().dtype()));
  const Term target(c.b, c.with_shape(c["target"].tensor(), p.shape(), "the target"));
  const Term valid = (0 <= p) & (p <= 1) & (0 <= target) & (target <= 1);
  c.require(equal(c.item(total(c.b, (~valid).to(DType::i64))), 0), "expected inputs and targets between 0 and 1");
  constexpr int kLeastLog = -100;
  const Term losses =
      (target - 1) * (-p).apply(Op::log1p).at_least(kLeastLog) - target * p.apply(Op::log).at_least(kLeastLog);
  constexpr double kLeastVariance = 1e-12;
  const Term by_input = (p - target) / (p * (1 - p)).at_least(kLeastVariance);
  const Term by_target = (-p).apply(Op::log1p) - p.apply(Op::log);
  return reduced(c, weighted(c, with_slopes(c, losses, {{p, by_input}, {target, by_target}})));
}

Term binary_cross_entropy_with_logits(Call& c) {
  // Eager works in place on a tensor made from the target, whose dtype the result therefore has.
  const DType dtype = loss_dtype(c, c["target"].tensor().dtype());
  const Term x = Term(c.b, c.self()).to(promote(loss_dtype(c, c.self().dtype()), dtype));
  const Term target = Term(c.b, c.with_shape(c["target"].tensor(), x.shape(), "the target")).to(x.dtype());
  Term log_sigmoid = x.at_most(0) - (-x.abs()).apply(Op::exp).apply(Op::log1p);
  // The formula's own slope cancels for a confident negative, which most anchors are.
  Term by_input = x.apply(Op::sigmoid) - target;
  Term by_target = -x;
  if (c.has("pos_weight")) {
    const Term excess = laid_like(c, "pos_weight", x) - 1;
    by_input = by_input - excess * target * (-x).apply(Op::sigmoid);
    by_target = by_target - excess * log_sigmoid;
    log_sigmoid = log_sigmoid * (excess * target + 1);
  }
  const Term losses = with_slopes(c, (1 - target) * x - log_sigmoid, {{x, by_input}, {target, by_target}});
  return reduced(c, weighted(c, losses)).to(dtype);
}

Term negative_log_likelihood(Call& c) {
  c.require_rank(c.self(), 1, 64, "the input");
  const DType dtype = loss_dtype(c, c.self().dtype());
  Value classes = c["target"].tensor();
  if (classes.dtype() != DType::i64 && classes.dtype() != DType::u8) {
    bad_input(c.name(), ": expected classes of int64, got ", classes.dtype());
  }
  // The classes' axis goes first, and the others are the target's.
  const Value x = c.self().rank() == 1 ? c.self() : c.b.move_axis(c.self(), 1, 0);
  const Shape shape = tail(x.shape(), 1);
  if (x.rank() == 1 && classes.rank() == 1) classes = c.b.reshape(c.with_size(classes, 0, 1, "targets"), {});
  const Term target = Term(c.b, c.with_shape(classes, shape, "the target")).to(DType::i64);
  const Term ignored = target.equals(c["ignore_index"].number());
  Values places{ignored.choose(0, target)};
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) places.push_back(index_along(c.b, axis, shape));

  Term weight(c.b, c.b.full(shape, 1, dtype));
  if (c.has("weight")) {
    c.require_one_dtype({x, c["weight"].tensor()});
    const Value weights = c.with_shape(c["weight"].tensor(), {x.shape()[0]}, "the weight");
    weight = weight.like(c.b.add(Op::gather, {weights, places[0]}));
  }
  const Term losses = ignored.choose(0, -weight * c.b.add(Op::gather, joined({x}, places)));
  if (reduction_of(c) != Reduction::mean) return reduced(c, losses);
  return total(c.b, losses) / total(c.b, ignored.choose(0, weight));
}

}  // namespace

void add_loss_rules(Rules& rules) {
  rules.add({"mse_loss"}, [](Call& c) {
    const Term error = error_of(c);
    return reduced(c, error * error);
  });
  rules.add({"smooth_l1_loss"}, smooth_l1);
  rules.add({"huber_loss"}, huber);
  rules.add({"binary_cross_entropy"}, binary_cross_entropy);
  rules.add({"binary_cross_entropy_with_logits"}, binary_cross_entropy_with_logits);
  rules.add({"nll_loss_nd"}, negative_log_likelihood);
}

}  // namespace boxwright::import
