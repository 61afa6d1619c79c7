// A kernel's epilogue runs residual, clamp, activation and gate in that order, so each can only join what comes before
// it. A residual may come after the activation instead.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/op_table.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

Value in_place_of(Rewriter& r, Value layer, const Values& operands, const Attributes& attributes) {
  r.origin = layer->origin;
  return r.add(layer->op, operands, attributes);
}

bool is_broadcast(Value value) {
  for (; has_trait(value->op, kView); value = value->operands[0]) {
    if (value.is(Op::expand)) return true;
  }
  return false;
}

const ops::Epilogue& epilogue_of(Value layer) { return layer->as<ops::Epilogue>(); }

bool is_activated(Value layer) {
  return epilogue_of(layer).activation || epilogue_of(layer).residual_last || epilogue_of(layer).gated;
}

std::optional<Value> fuse_residual(Rewriter& r, const Target& target, Value layer, Value residual, bool last) {
  if (!has_trait(layer->op, kResidual) || r.uses(layer) != 1 || layer->operands.size() > 3 ||
      (epilogue_of(layer).clamp || epilogue_of(layer).activation) != last || is_broadcast(residual)) {
    return std::nullopt;
  }
  if (!target.can_fuse(last ? Fusion::residual_last : Fusion::residual, *layer.node)) return std::nullopt;
  return in_place_of(r, layer, joined(layer->operands, {residual}),
                     layer->attributes.with(&ops::Epilogue::residual_last, last));
}

std::optional<Value> fuse_sum(Rewriter& r, const Target& target, const Values& terms, bool last) {
  // The later layer takes the earlier one's result, which keeps their order.
  const auto [earlier, later] = std::minmax(terms[0], terms[1]);
  const auto fused = fuse_residual(r, target, later, earlier, last);
  return fused ? fused : fuse_residual(r, target, earlier, later, last);
}

std::optional<Value> fuse_clamp(Rewriter& r, const Target& target, Op op, Value layer, Value limit) {
  const auto number = uniform_number(limit);
  if (!has_trait(layer->op, kClamp) || r.uses(layer) != 1 || is_activated(layer) || !number || std::isnan(*number)) {
    return std::nullopt;
  }
  if (!target.can_fuse(Fusion::clamp, *layer.node)) return std::nullopt;
  std::array range = epilogue_of(layer).clamp.value_or(std::array{-HUGE_VAL, HUGE_VAL});
  for (double& end : range) end = op == Op::maximum ? std::max(end, *number) : std::min(end, *number);
  return in_place_of(r, layer, layer->operands, layer->attributes.with(&ops::Epilogue::clamp, range));
}

/// The x of a once-used op(x, number).
std::optional<Value> first_operand_of(const Rewriter& r, std::optional<Value> value, Op op, double number) {
  if (!value || !value->is(op) || r.uses(*value) != 1 || uniform_number((*value)->operands[1]) != number)
    return std::nullopt;
  return (*value)->operands[0];
}

/// Each activation uses its input twice.
std::optional<Value> fuse_activation(Rewriter& r, const Target& target, Value layer, ops::Activation activation) {
  if (!has_trait(layer->op, kResidual) || r.uses(layer) != 2 || is_activated(layer)) return std::nullopt;
  const Fusion fusion = activation == ops::Activation::silu   ? Fusion::silu
                        : activation == ops::Activation::gelu ? Fusion::gelu
                                                              : Fusion::hard_swish;
  if (!target.can_fuse(fusion, *layer.node)) return std::nullopt;
  return in_place_of(r, layer, layer->operands, layer->attributes.with(&ops::Epilogue::activation, activation));
}

/// x * sigmoid(x)
std::optional<Value> fuse_silu(Rewriter& r, const Target& target, Value x, Value gate) {
  if (!gate.is(Op::sigmoid) || gate->operands[0] != x || r.uses(gate) != 1) return std::nullopt;
  return fuse_activation(r, target, x, ops::Activation::silu);
}

/// (x * 0.5) * (erf(x * sqrt(0.5)) + 1)
std::optional<Value> fuse_gelu(Rewriter& r, const Target& target, Value half, Value gate) {
  const auto x = first_operand_of(r, half, Op::mul, 0.5);
  const auto step = first_operand_of(r, gate, Op::add, 1);
  if (!x || !step || !step->is(Op::erf) || r.uses(*step) != 1 ||
      first_operand_of(r, (*step)->operands[0], Op::mul, std::numbers::sqrt2 / 2) != x) {
    return std::nullopt;
  }
  return fuse_activation(r, target, *x, ops::Activation::gelu);
}

/// x * min(max(x + 3, 0), 6) / 6
std::optional<Value> fuse_hard_swish(Rewriter& r, const Target& target, Value product, Value divisor) {
  if (!product.is(Op::mul) || r.uses(product) != 1 || uniform_number(divisor) != 6) return std::nullopt;
  const Value x = product->operands[0];
  const auto shifted = first_operand_of(r, first_operand_of(r, product->operands[1], Op::minimum, 6), Op::maximum, 0);
  return first_operand_of(r, shifted, Op::add, 3) == x ? fuse_activation(r, target, x, ops::Activation::hard_swish)
                                                       : std::nullopt;
}

/// where(gate <= 0, 0, layer), which is the gradient of a ReLU before a convolution.
std::optional<Value> fuse_gate(Rewriter& r, const Target& target, Value closed, Value zero, Value layer) {
  const auto number = uniform_number(zero);
  if (!layer.is(Op::conv_transpose) || r.uses(layer) != 1 || epilogue_of(layer).gated || number != 0 ||
      std::signbit(*number) || !closed.is(Op::le) || uniform_number(closed->operands[1]) != 0) {
    return std::nullopt;
  }
  const Value gate = closed->operands[0];
  if (gate.type() != layer.type() || is_broadcast(gate)) return std::nullopt;
  if (!target.can_fuse(Fusion::gate, *layer.node)) return std::nullopt;
  return in_place_of(r, layer, joined(layer->operands, {gate}), layer->attributes.with(&ops::Epilogue::gated, true));
}

std::optional<Value> fuse(Rewriter& r, const Target& target, const Node& node, const Values& operands) {
  switch (node.op) {
    case Op::add: {
      const auto fused = fuse_sum(r, target, operands, false);
      return fused ? fused : fuse_sum(r, target, operands, true);
    }
    case Op::maximum:
    case Op::minimum:
      return fuse_clamp(r, target, node.op, operands[0], operands[1]);
    case Op::mul: {
      const auto fused = fuse_silu(r, target, operands[0], operands[1]);
      return fused ? fused : fuse_gelu(r, target, operands[0], operands[1]);
    }
    case Op::div:
      return fuse_hard_swish(r, target, operands[0], operands[1]);
    case Op::where:
      return fuse_gate(r, target, operands[0], operands[1], operands[2]);
    default:
      return std::nullopt;
  }
}

}  // namespace

Graph fuse_epilogues(const Graph& graph, const Target& target) {
  return Rewriter::run(
      graph, [&](Rewriter& r, const Node& node, const Values& operands) { return fuse(r, target, node, operands); });
}

Graph fuse_differentiable_epilogues(const Graph& graph, const Target& target) {
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) {
    const auto* extremum = node.attributes.find<ops::Extremum>();
    const bool stops_at_limit = extremum && extremum->tie == false;
    if (node.op == Op::add) return fuse_sum(r, target, operands, false);
    return stops_at_limit ? fuse(r, target, node, operands) : std::nullopt;
  });
}

}  // namespace boxwright::passes
