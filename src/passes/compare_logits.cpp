#include <cmath>
#include <utility>

#include "ir/half.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

// Towards 0 and 1 the sigmoid is so flat that its last bit decides, and that differs between implementations.
constexpr double kLowestThreshold = 1e-6;
constexpr double kHighestThreshold = 0.99;

/// The least float whose sigmoid, computed as PyTorch does and held as `precision`, is above `threshold`, or reaches it
/// if `inclusive`.
float first_logit_past(float threshold, bool inclusive, DType precision) {
  float below = -20;
  float past = 20;
  while (true) {
    const float middle = below + (past - below) / 2;
    if (middle == below || middle == past) return past;
    float probability = 1 / (1 + std::exp(-middle));
    if (is_half(precision)) probability = rounded_to(precision, probability);
    ((inclusive ? probability >= threshold : probability > threshold) ? past : below) = middle;
  }
}

/// The value that `x` is a rounding of, and the type that it was rounded to; or else `x` and its own.
std::pair<Value, DType> before_rounding(Value x) {
  if (x.is(Op::cast) && x.dtype() == DType::f32) {
    const Value narrow = x->operands[0];
    if (narrow.is(Op::cast) && is_half(narrow.dtype())) return {narrow->operands[0], narrow.dtype()};
  }
  return {x, x.dtype()};
}

}  // namespace

Graph compare_logits(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::lt && node.op != Op::le) return std::nullopt;
    const bool asks_if_above = uniform_number(operands[0]).has_value();
    const auto [scores, precision] = before_rounding(operands[asks_if_above ? 1 : 0]);
    const double threshold = uniform_number(operands[asks_if_above ? 0 : 1]).value_or(0);
    const Value source = beneath_views(scores);
    if (!source.is(Op::sigmoid) || source.dtype() != DType::f32 ||
        !(threshold >= kLowestThreshold && threshold <= kHighestThreshold)) {
      return std::nullopt;
    }

    const Value logits = r.replay_views(scores, source->operands[0]);
    const bool inclusive = (node.op == Op::le) == asks_if_above;
    const float first = first_logit_past(static_cast<float>(threshold), inclusive, precision);
    const Value boundary = r.full_like(logits, Expr::real(first));
    return asks_if_above ? r.add(Op::le, {boundary, logits}) : r.add(Op::lt, {logits, boundary});
  });
}

}  // namespace boxwright::passes
