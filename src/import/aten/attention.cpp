// Scaled dot-product attention, and the fused layers that PyTorch's transformer modules call in eval mode.
#include <cmath>
#include <numbers>

#include "import/aten/products.h"
#include "ir/error.h"
#include "ir/term.h"

namespace boxwright::import {
namespace {

const Ints kSwapHeadsAndTokens{0, 2, 1, 3};

/// One attention, on operands of [batch, heads, tokens, depth].
struct Heads {
  Value query;
  Value key;  // It and `value` may have fewer heads, each of which serves several.
  Value value;
  std::optional<Value> bias;  // [batch, heads, queries, keys], but the first three may be 1.
  Expr scale;
  bool causal = false;
  bool blind_zeros = false;  // A query that may see no key gives zeros, not NaN.
};

Expr inverse_root(const Expr& depth) {
  return apply_op(ExprOp::real_div, {1, apply_op(ExprOp::real_sqrt, {maximum(depth, 1)})});
}

/// x[..., g, tokens, depth] with each head repeated, to make `heads`.
Value with_heads(Builder& b, Value x, const Expr& heads) {
  const int64_t axis = x.rank() - 3;
  Shape shape = x.shape();
  if (shape[axis] == heads) return x;
  Shape repeated = shape;
  repeated.insert(repeated.begin() + axis + 1, floor_div(heads, shape[axis]));
  shape[axis] = heads;
  return b.reshape(b.expand(b.unsqueeze(x, axis + 1), repeated), shape);
}

Term scores_of(Call& c, const Heads& heads) {
  const DType dtype = is_half(heads.query.dtype()) ? DType::f32 : heads.query.dtype();
  const Value key = transposed(c.b, with_heads(c.b, heads.key, heads.query.shape()[1]));
  Term scores = Term(c.b, matrix_product(c, c.carried_as(heads.query, dtype), c.carried_as(key, dtype))) * heads.scale;
  const Shape shape = scores.shape();
  if (heads.bias) scores = scores + c.b.expand(c.carried_as(*heads.bias, dtype), shape);
  if (!heads.causal) return scores;
  return (index_along(c.b, 3, shape) <= index_along(c.b, 2, shape)).choose(scores, -HUGE_VAL);
}

Term row_maxima(Builder& b, Value scores) { return {b, reduce_keeping(b, Op::reduce_max, scores, {3})}; }

Value weights_of(Call& c, const Heads& heads) {
  const Term scores = scores_of(c, heads);
  const Value weights = heads.blind_zeros ? c.apply("_safe_softmax", {{"self", {Value(scores)}}, {"dim", {3}}})[0]
                                          : softmax(c, scores, 3);
  return c.carried_as(weights, heads.query.dtype());
}

Value weighted_values(Call& c, const Heads& heads, Value weights) {
  return matrix_product(c, weights, with_heads(c.b, heads.value, heads.query.shape()[1]));
}

Value attend(Call& c, const Heads& heads) {
  if (!computes_in_float32(heads.query.dtype())) return weighted_values(c, heads, weights_of(c, heads));
  Values operands;
  for (const Value x : {heads.query, heads.key, heads.value}) operands.push_back(c.b.permute(x, kSwapHeadsAndTokens));
  if (heads.bias) operands.push_back(*heads.bias);
  const ops::Attention attributes{heads.scale, heads.causal, heads.blind_zeros};
  return c.b.permute(c.b.add(Op::attention, operands, attributes), kSwapHeadsAndTokens);
}

/// [..., heads, rows, columns] with exactly one axis before the heads.
Value with_four_axes(Builder& b, Value x) {
  const Shape shape = joined({1}, x.shape());
  const int64_t lead = std::ssize(shape) - 3;
  return b.reshape(x, joined({element_count(part(shape, 0, lead))}, tail(shape, lead)));
}

/// A mask as the bias of `scores`, repeated only where it has to be. A boolean one keeps what is true.
Value bias_for(Call& c, Value mask, Shape scores, DType dtype) {
  mask = c.broadcast_to(mask, scores);
  if (mask.is(Op::expand)) mask = mask->operands[0];
  if (mask.dtype() == DType::boolean) {
    mask = Term(c.b, mask).choose(Term(c.b, c.b.full(mask.shape(), 0, dtype)), -HUGE_VAL);
  }
  const int64_t lead = std::max<int64_t>(mask.rank() - 3, 0);
  const bool one_for_all_images = element_count(part(mask.shape(), 0, lead)) == 1;
  std::copy(mask.shape().begin() + (one_for_all_images ? 0 : lead), mask.shape().end() - 1,
            scores.begin() + (one_for_all_images ? 0 : lead));
  return with_four_axes(c.b, c.b.expand(mask, scores));
}

/// The query, key and value, with the same leading sizes, but for the heads if they are `grouped`.
Values attention_operands(Call& c, bool grouped) {
  Values all;
  for (size_t i = 0; i < 3; ++i) {
    const Value x = all.emplace_back(c.at(i).tensor());
    c.require_rank(x, grouped ? 3 : 2, 64, "the query, key and value");
    if (x.dtype() != all[0].dtype() || !is_float(x.dtype())) {
      bad_input(c.name(), ": expected floating-point operands of one dtype, got ", all[0].dtype(), " and ", x.dtype());
    }
  }
  all = broadcast_leading(c, all, grouped ? 3 : 2);
  const int64_t tokens = all[0].rank() - 2;
  all[1] = c.with_size(all[1], tokens + 1, all[0].shape().back(), "features in each key");
  all[2] = c.with_size(all[2], tokens, all[1].shape()[tokens], "values, one for each key");
  if (!grouped) return all;

  const auto heads_of = [&](size_t i) { return all[i].shape()[tokens - 1]; };
  for (const size_t i : {1, 2}) {
    c.require(less(0, heads_of(i)), "expected keys and values of at least one head");
    c.require(equal(mod(heads_of(0), maximum(heads_of(i), 1)), 0), "{} heads of keys or values do not divide {} heads",
              {heads_of(i), heads_of(0)});
  }
  if (c.sizes.decide(equal(heads_of(1), heads_of(2)))) {
    return {all[0], all[1], c.with_size(all[2], tokens - 1, heads_of(1), "heads of values")};
  }
  return {all[0], with_heads(c.b, all[1], heads_of(0)), with_heads(c.b, all[2], heads_of(0))};
}

/// The arguments of scaled_dot_product_attention, and the shape of its result.
std::pair<Heads, Shape> dot_product_heads(Call& c, bool grouped) {
  const Values all = attention_operands(c, grouped);
  const DType dtype = all[0].dtype();
  const Shape rows = part(all[0].shape(), 0, all[0].rank() - 1);
  Heads heads{
      .query = with_four_axes(c.b, all[0]),
      .key = with_four_axes(c.b, all[1]),
      .value = with_four_axes(c.b, all[2]),
      .scale = c.has("scale") ? convert(c["scale"].number(), ExprType::real) : inverse_root(all[0].shape().back()),
      .causal = c.flag("is_causal"),
      .blind_zeros = true};
  if (c.has("attn_mask")) {
    const Value mask = c["attn_mask"].tensor();
    if (mask.dtype() != DType::boolean && mask.dtype() != DType::f32 && mask.dtype() != dtype) {
      bad_input(c.name(), ": expected a mask of bool, float32 or ", dtype, ", got ", mask.dtype());
    }
    heads.bias = bias_for(c, mask, joined(rows, {heads.key.shape()[2]}), dtype);
  }
  return {heads, joined(rows, {all[2].shape().back()})};
}

Value dot_product_attention(Call& c) {
  const auto [heads, shape] = dot_product_heads(c, c.flag("enable_gqa"));
  if (c.real("dropout_p") <= 0) return c.b.reshape(attend(c, heads), shape);
  const Value kept = c.apply("dropout", {{"input", {weights_of(c, heads)}}, {"p", c["dropout_p"]}, {"train", {1}}})[0];
  return c.b.reshape(weighted_values(c, heads, kept), shape);
}

/// Also gives the logarithm of each softmax's divisor, which only a backward pass reads.
Values flash_attention(Call& c) {
  for (size_t i = 0; i < 3; ++i) c.require_rank(c.at(i).tensor(), 4, 4, "the query, key and value");
  if (c.real("dropout_p") > 0) bad_input(c.name(), ": takes no dropout");
  const Heads heads = dot_product_heads(c, true).first;
  const Term scores = scores_of(c, heads);
  const Term top = row_maxima(c.b, scores);
  const Term powers = (scores - c.b.expand(top, scores.shape())).apply(Op::exp);
  const Term logarithm = Term(c.b, reduce_keeping(c.b, Op::reduce_sum, powers, {3})).apply(Op::log) + top;
  return {attend(c, heads), c.detached(c.b.select(top.equals(-HUGE_VAL).choose(0, logarithm), 3, 0))};
}

/// The fused layers' projection of [batch, tokens, width] inputs. Their mask hides what is not zero.
Heads projected_heads(Call& c, Values inputs, int64_t count) {
  const int64_t width = c.integer("embed_dim");
  if (count < 1 || width % count != 0) bad_input(c.name(), ": ", count, " heads do not divide ", width, " features");
  const Value weight = c["qkv_weight"].tensor();
  const Value bias = c["qkv_bias"].tensor();
  c.require_rank(weight, 2, 2, "the weight");
  c.require_rank(bias, 1, 1, "the bias");
  const auto third = [&](Value x, int64_t i) {
    return c.b.slice(c.with_size(x, 0, 3 * width, "outputs of the projection"), 0, i * width, width);
  };
  for (const Value x : inputs) c.require_rank(x, 3, 3, "the input");
  const Shape first = inputs[0].shape();
  for (int64_t i = 0; i < 3; ++i) {
    const Value x = c.with_size(c.with_size(inputs[i], 0, first[0], "sequences"), 1, first[1], "tokens");
    const Value projected = linear_layer(c, x, third(weight, i), third(bias, i));
    inputs[i] = c.b.permute(c.b.reshape(projected, {first[0], first[1], count, width / count}), kSwapHeadsAndTokens);
  }
  Heads heads{.query = inputs[0], .key = inputs[1], .value = inputs[2], .scale = inverse_root(width / count)};
  if (c.has("mask")) {
    Value mask = Term(c.b, c["mask"].tensor()).equals(0);
    const bool pads_keys = mask.rank() == 2 && c.has("mask_type") && c.integer("mask_type") == 1;
    if (pads_keys) mask = c.b.unsqueeze(c.b.unsqueeze(mask, 1), 1);
    heads.bias = bias_for(c, mask, {first[0], count, first[1], first[1]}, heads.query.dtype());
  }
  return heads;
}

Value merged_heads(Call& c, const Heads& heads) {
  const Value y = c.b.permute(attend(c, heads), kSwapHeadsAndTokens);
  const Value joint = c.b.reshape(y, {y.shape()[0], y.shape()[1], y.shape()[2] * y.shape()[3]});
  return linear_layer(c, joint, c["proj_weight"].tensor(), c["proj_bias"].tensor());
}

Values multi_head_attention(Call& c) {
  const Heads heads = projected_heads(c, {c.self(), c["key"].tensor(), c["value"].tensor()}, c.integer("num_head"));
  if (!c.flag("need_weights")) return {merged_heads(c, heads)};
  const Value weights = weights_of(c, heads);
  return {merged_heads(c, heads),
          c.flag("average_attn_weights") ? c.b.select(mean_keeping(c, weights, {1}), 1, 0) : weights};
}

Value encoder_layer(Call& c) {
  c.require_rank(c.self(), 3, 3, "the input");
  c.require_float32({c.self()});
  const auto parameter = [&](const char* name, int number) { return c[join_text(name, number)].tensor(); };
  const Expr width = c.integer("embed_dim");
  const auto norm = [&](Value x, int number) {
    Values operands{x, parameter("norm_weight_", number), parameter("norm_bias_", number)};
    for (Value& vector : std::span(operands).subspan(1)) {
      c.require_rank(vector, 1, 1, "the norm's parameters");
      vector = c.with_size(vector, 0, width, "elements in the norm's parameters");
    }
    c.require_float32(operands);
    return c.b.add(Op::layer_norm, operands, ops::LayerNorm{c.real("eps")});
  };
  const auto dense = [&](Value x, int number) {
    return Term(c.b, linear_layer(c, x, parameter("ffn_weight_", number), parameter("ffn_bias_", number)));
  };
  const auto attention = [&](Value x) {
    return merged_heads(c, projected_heads(c, {x, x, x}, c.integer("num_heads")));
  };
  const auto feed_forward = [&](Value x) -> Value {
    const Term y = dense(x, 1);
    return dense(c.flag("use_gelu") ? y * 0.5 * ((y * (std::numbers::sqrt2 / 2)).apply(Op::erf) + 1) : y.at_least(0),
                 2);
  };
  const auto residual = [&](Value x, int number, const auto& branch) {
    const Value y = c.with_size(branch(c.flag("norm_first") ? norm(x, number) : x), 2, width, "output features");
    const Value sum = c.b.add(Op::add, {x, y});
    return c.flag("norm_first") ? sum : norm(sum, number);
  };
  return residual(residual(c.with_size(c.self(), 2, width, "features"), 1, attention), 2, feed_forward);
}

}  // namespace

void add_attention_rules(Rules& rules) {
  rules.add({"scaled_dot_product_attention"}, dot_product_attention, Aliasing::strided);
  rules.add({"_scaled_dot_product_flash_attention_for_cpu"}, flash_attention, Aliasing::strided);
  rules.add({"_native_multi_head_attention"}, multi_head_attention);
  rules.add({"_transformer_encoder_layer_fwd"}, encoder_layer);
}

}  // namespace boxwright::import
