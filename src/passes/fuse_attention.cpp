// Finds softmax(scale · query × keyᵀ + bias) × value, or its transpose, where a model has written it out.
#include <algorithm>

#include "passes/axes.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

struct AttentionScores {
  Value product;
  Expr scale = Expr::real(1);
  std::optional<Value> bias;
};

Shape matrix_of(Value x) { return tail(x.shape(), std::max<int64_t>(x.rank() - 2, 0)); }

/// Whether it is a reshape of the axes before the last two.
bool regroups_matrices(Value x) { return x.is(Op::reshape) && matrix_of(x) == matrix_of(x->operands[0]); }

bool transposes_matrices(Value x) {
  const int64_t lead = x.rank() - 2;
  return x.is(Op::permute) && lead >= 0 && x->as<ops::Permute>().order == joined(axis_range(0, lead), {lead + 1, lead});
}

/// The softmax that `x` is, or is the transpose of, if nothing else reads that.
std::optional<Value> softmax_beneath(const Rewriter& r, Value x, bool transposed) {
  for (; r.uses(x) == 1 && (regroups_matrices(x) || transposes_matrices(x)); x = x->operands[0]) {
    transposed ^= x.is(Op::permute);
  }
  return x.is(Op::softmax) && r.uses(x) == 1 && x.rank() >= 2 && !transposed ? std::optional(x) : std::nullopt;
}

std::optional<AttentionScores> scores_in(const Rewriter& r, Value x, bool may_add) {
  if (r.uses(x) != 1) return std::nullopt;
  if (x.is(Op::matmul)) return AttentionScores{x};
  if (regroups_matrices(x)) return scores_in(r, x->operands[0], may_add);
  const int sides = x.is(Op::mul) || (x.is(Op::add) && may_add) ? 2 : x.is(Op::div) ? 1 : 0;
  for (int side = 0; side < sides; ++side) {
    const Value other = x->operands[1 - side];
    const auto factor = uniform_value(other);
    if (x.is(Op::div) && uniform_number(other).value_or(0) == 0) continue;
    auto scores = factor || x.is(Op::add) ? scores_in(r, x->operands[side], false) : std::nullopt;
    if (!scores) continue;
    if (x.is(Op::add)) scores->bias = other;
    if (x.is(Op::mul)) scores->scale = scores->scale * *factor;
    if (x.is(Op::div)) scores->scale = scores->scale * Expr::real(1 / *uniform_number(other));
    return scores;
  }
  return std::nullopt;
}

/// `bias` in `shape`, but for the axes before the keys' that it only repeats itself along.
Value compact_bias(Rewriter& r, Value bias, const Shape& shape) {
  bias = r.reshape(bias, shape);
  for (int64_t axis = 0; axis < 3; ++axis) bias = thinned(r, bias, axis).value_or(bias);
  return bias;
}

std::optional<Value> as_attention(Rewriter& r, const Target& target, const Node& product, const Values& operands,
                                  bool transposed) {
  const auto weights = softmax_beneath(r, operands[transposed ? 1 : 0], transposed);
  const auto scores = weights ? scores_in(r, (*weights)->operands[0], true) : std::nullopt;
  if (!scores) return std::nullopt;

  const int64_t batch_axes = std::max<int64_t>(weights->rank() - 3, 0);
  const Shape heads{element_count(part(weights->shape(), 0, batch_axes)),
                    element_count(part(weights->shape(), batch_axes, weights->rank() - 2))};
  const auto tokens_of = [&](Value x, bool are_columns) {
    return r.permute(r.reshape(x, joined(heads, matrix_of(x))), are_columns ? Ints{0, 3, 1, 2} : Ints{0, 2, 1, 3});
  };
  Values inputs{tokens_of(scores->product->operands[0], false), tokens_of(scores->product->operands[1], true),
                tokens_of(operands[transposed ? 0 : 1], transposed)};
  if (scores->bias) inputs.push_back(compact_bias(r, *scores->bias, joined(heads, matrix_of(*weights))));
  const Value result = r.add(Op::attention, inputs, ops::Attention{scores->scale});
  if (!target.has_kernel(*result.node)) return std::nullopt;
  return r.reshape(r.permute(result, transposed ? Ints{0, 2, 3, 1} : Ints{0, 2, 1, 3}), product.types[0].shape);
}

}  // namespace

Graph fuse_attention(const Graph& graph, const Target& target) {
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::matmul || node.types[0].dtype != DType::f32) return std::nullopt;
    const auto fused = as_attention(r, target, node, operands, false);
    return fused ? fused : as_attention(r, target, node, operands, true);
  });
}

}  // namespace boxwright::passes
