// Rules about convolutions, linear layers and norms.
#include <cmath>
#include <numbers>

#include "ir/term.h"
#include "passes/passes.h"
#include "passes/scenes.h"

namespace boxwright::testing {
namespace {

Value images(Draft& d) { return d.input({d.size(d.one_in(12) ? 0 : 1, 2), d.size(5, 7), d.size(5, 7), 4}); }

Value any_conv(Draft& d, Value x) {
  const int64_t kernel = d.random.pick({1, 3});
  return d.conv(x, d.random.integer(1, 7), kernel, d.window(kernel));
}

Value transposed_conv(Draft& d) {
  const int64_t channels = d.random.integer(1, 5);
  const ops::ConvTranspose settings{d.window(3)};
  return d.add(Op::conv_transpose, {images(d), d.parameter({4, channels, 3, 3}), d.parameter({channels})}, settings);
}

Value any_layer(Draft& d) {
  switch (d.random.integer(0, 6)) {
    case 0:
      return d.add(Op::group_norm, {images(d), d.parameter({4}), d.parameter({4})}, ops::GroupNorm{2, 0.01});
    case 1:
      return d.add(Op::layer_norm, {images(d), d.parameter({4}), d.parameter({4})}, ops::LayerNorm{0.01});
    case 2:
      return transposed_conv(d);
    case 3:
      return d.add(Op::conv, {images(d), d.parameter({6, 2, 3, 3}), d.parameter({6})},
                   Attributes(ops::Conv{d.window(3)}).with(&ops::ConvGeometry::groups, 2));
    case 4:
      return d.linear(d.input(joined(d.shape(0, 2), {3})), d.random.integer(1, 5));
    default:
      return any_conv(d, images(d));
  }
}

Value flattened_map(Draft& d) {
  const Value x = d.input({d.size(0, 3), d.random.integer(1, 3), d.random.integer(2, 3), 3});
  const Value map = d.shared(d.permute(x, d.one_in(4) ? d.order(4) : Ints{0, 3, 1, 2}));
  const int64_t rows = d.one_in(5) ? 2 : 1;
  const Expr width = d.value_of(element_count(tail(map.shape(), rows)));
  return d.linear(d.reshape(map, {element_count(part(map.shape(), 0, rows)), width}), 4);
}

/// What a layer is scaled or shifted by: mostly one number for each channel. None is zero.
Value factors_for(Draft& d, Value layer) {
  if (d.one_in(5)) return d.number(layer, d.random.real(0.5, 2));
  const int64_t axis = d.one_in(5) ? d.axis_of(layer) : layer.rank() - 1;
  const Expr size = d.one_in(6) ? 1 : layer.shape()[axis];
  const Term vector = Term(d, size.is_constant() && !d.one_in(5) ? d.parameter({size}) : d.input({size})).abs() + 0.5;
  const Ints order = d.random.coin() ? d.order(layer.rank()) : axis_range(0, layer.rank());
  return d.permute(d.along(vector, order[axis], permuted(layer.shape(), inverse_order(order))), order);
}

template <Op kOp>
Value scaled_layer(Draft& d) {
  Value y = d.shared(any_layer(d));
  for (int64_t left = d.random.integer(1, 2); left > 0; --left) {
    const Value factors = factors_for(d, y);
    y = d.add(kOp, kOp != Op::div && d.one_in(3) ? Values{factors, y} : Values{y, factors});
  }
  return y;
}

Value scaled_softmax(Draft& d) {
  const Value x = d.input({d.size(0, 3), d.size(1, 20)});
  const Value factor = d.one_in(4) ? d.input(x.shape()) : d.number(x, d.random.pick({-1.7, 0.0, 0.125, 3.3}));
  return d.add(Op::softmax, {d.shared(d.add(Op::mul, d.random.coin() ? Values{x, factor} : Values{factor, x}))});
}

Value sibling_layers(Draft& d) {
  const Value x = images(d);
  const ops::ConvGeometry window = d.window(3);
  for (int i = 0; i < 3; ++i) {
    d.graph.outputs.push_back(d.one_in(4) ? any_conv(d, x) : d.conv(x, d.random.integer(1, 9), 3, window));
  }
  return d.conv(x, 2, 3, window);
}

Value plus_residual(Draft& d, Value y) {
  const Value other = d.one_in(5) ? factors_for(d, y) : d.one_in(8) ? y : d.rough_input(y.shape());
  return d.add(Op::add, d.random.coin() ? Values{y, other} : Values{other, y});
}

Value clamped(Draft& d, Value y) {
  const double limit = d.one_in(12) ? NAN : d.random.pick({-1.0, 0.0, 0.5, 6.0});
  return d.add(d.random.pick({Op::minimum, Op::maximum}), {y, d.number(y, limit)}, ops::Extremum{d.one_in(4)});
}

Value silu(Draft& d, Value y) { return d.add(Op::mul, {y, d.shared(d.add(Op::sigmoid, {y}))}); }

Value gelu(Draft& d, Value y) {
  const auto mostly = [&](double number) { return d.one_in(10) ? number + 1 : number; };
  const Term half = Term(d, y) * mostly(0.5);
  const Term step = (Term(d, y) * mostly(std::numbers::sqrt2 / 2)).apply(Op::erf);
  return half * (step + mostly(1));
}

Value hard_swish(Draft& d, Value y) {
  const auto mostly = [&](double number) { return d.one_in(10) ? number + 1 : number; };
  const Term shifted = Term(d, y) + mostly(3);
  const Term ramp = shifted.at_least(mostly(0));
  const Term product = Term(d, y) * ramp.at_most(mostly(6));
  return product / mostly(6);
}

Value gated(Draft& d, Value y) {
  const Value gate = d.rough_input(y.shape());
  const Value closed = d.add(d.one_in(6) ? Op::lt : Op::le, {gate, d.number(y, d.one_in(6) ? 1 : 0)});
  return d.add(Op::where, {closed, d.number(y, d.one_in(6) ? 1 : 0), y});
}

template <Value (*kEpilogue)(Draft&, Value)>
Value layer_with(Draft& d) {
  return kEpilogue(d, d.shared(any_layer(d)));
}

Value gated_layer(Draft& d) { return gated(d, d.shared(transposed_conv(d))); }

Value epilogue_chain(Draft& d) {
  Value y = d.random.coin() ? any_layer(d) : transposed_conv(d);
  for (int i = 0; i < 3; ++i)
    y = d.random.pick({plus_residual, clamped, clamped, silu, gelu, hard_swish, gated})(d, d.shared(y));
  return y;
}

Value activated_with_residual(Draft& d) {
  const Value sum = plus_residual(d, d.shared(d.random.pick({clamped, silu, gelu})(d, any_layer(d))));
  return d.random.coin() ? sum : d.random.pick({clamped, silu, plus_residual})(d, sum);
}

Value upsampled_concat(Draft& d) {
  const Value small = d.input({d.size(1, 2), d.size(2, 3), d.size(2, 3), d.random.pick({3, 16, 16, 20})});
  const int64_t factor = d.random.pick({1, 2, 2, 3});
  const ops::Resizing resizing{{small.shape()[1] * factor, small.shape()[2] * factor}, {Expr::real(0), Expr::real(0)}};
  Value large = d.one_in(8) ? d.add(Op::resize_bilinear, {small}, ops::ResizeBilinear{resizing})
                            : d.add(Op::resize_nearest, {small}, ops::ResizeNearest{resizing, d.random.coin()});
  if (d.one_in(3)) large = d.any_slice(large, d.random.integer(1, 3));
  Values pieces{d.shared(large)};
  for (int64_t i = d.random.integer(1, 2); i > 0; --i) {
    const Value other = d.input(joined(part(large.shape(), 0, 3), {d.random.integer(1, 5)}));
    pieces.insert(d.random.coin() ? pieces.begin() : pieces.end(), other);
  }
  const Value x = d.shared(d.concat(pieces, 3));
  if (!x.shape()[3].is_constant()) return x;
  return d.conv(x, d.random.integer(1, 9), 1, d.one_in(6) ? d.window(1) : ops::ConvGeometry{});
}

Value photo_layer(Draft& d) {
  const Shape shape{d.size(1, 2), d.random.integer(1, 5), d.size(5, 7), d.size(5, 7)};
  Term x(d, d.input(shape));
  if (!d.one_in(4)) x = ((x + 2) * 63).to(DType::u8).to(DType::f32);
  for (int64_t i = d.random.integer(0, 3); i > 0; --i) {
    const int64_t axis = d.one_in(6) ? 3 : 1;
    const Value other = d.random.coin() ? d.number(x, 3) : d.along(d.input({shape[axis]}), axis, shape);
    x = x.like(
        d.shared(d.add(d.random.pick({Op::sub, Op::mul}), d.random.coin() ? Values{x, other} : Values{other, x})));
  }
  // Planes in another order take other numbers.
  const Value planes = d.one_in(4) ? d.slice(x, 1, shape[1] - 1, shape[1], -1) : x;
  return any_conv(d, d.permute(planes, d.one_in(6) ? Ints{0, 3, 2, 1} : Ints{0, 2, 3, 1}));
}

Value shared_head(Draft& d) {
  const Values first{d.parameter({4, 4, 3, 3}), d.parameter({4})};
  const Values second = d.one_in(4) ? first : Values{d.parameter({4, 4, 3, 3}), d.parameter({4})};
  const Attributes window = ops::Conv{{.padding = d.window(3).padding}};
  const Values levels{images(d), images(d), images(d)};
  for (const Value x : levels) {
    const Value hidden = d.shared(d.add(Op::conv, joined({x}, first), window));
    d.graph.outputs.push_back(d.add(Op::conv, joined({d.add(Op::abs, {hidden})}, second), window));
  }
  return levels[0];
}

/// With one rounding to each decision, widening changes no bit.
Value half_decision(Draft& d) {
  const DType dtype = d.random.pick({DType::f16, DType::bf16});
  const Shape shape = d.shape(1, 3);
  const Value x = d.random.coin() ? d.input(shape, dtype) : d.cast(d.add(Op::exp, {d.input(shape)}), dtype);
  const Value divisor = d.add(Op::add, {d.input(shape, dtype), d.number(x, 2.5)});
  const Value y = d.shared(d.any_view(d.add(d.random.pick({Op::div, Op::mul}), {x, divisor})));
  if (d.one_in(4)) return d.cast(y, DType::i64);
  if (d.one_in(3)) return d.add(d.random.pick({Op::floor, Op::ceil, Op::round}), {y});
  return d.add(d.random.pick({Op::eq, Op::lt, Op::le}), {y, d.number(y, d.random.pick({0.2, 1 / 3.0, -0.4}))});
}

Value parallel_layers(Draft& d) {
  const Value x = d.input({d.size(0, 2), d.random.integer(9, 11), d.random.integer(9, 11), 3});
  const int64_t stride = d.random.pick({1, 1, 2});
  const auto branch = [&] {
    const int64_t kernel = d.random.pick({1, 3, 5});
    const int64_t dilation = d.one_in(8) ? 2 : 1;
    const int64_t padding = kernel / 2 * dilation;
    const Value source = d.one_in(8) ? d.input(x.shape()) : x;
    return d.shared(d.conv(source, 4, kernel, {{stride, stride}, {padding, padding}, {dilation, dilation}}));
  };
  const Value sum = d.add(Op::add, {branch(), branch()});
  return d.one_in(3) ? d.add(Op::add, {branch(), sum}) : sum;
}

Value half_embedding(Draft& d) {
  const Value table = d.parameter({5, 4}, d.random.pick({DType::f16, DType::bf16}));
  const Value rows = d.add(Op::gather, {table, d.positions(d.shape(1, 2), 5)}, ops::Gather{.from_end = true});
  return d.add(Op::neg, {d.any_reshape(d.shared(rows))});
}

Value half_layer(Draft& d) {
  const DType dtype = d.random.pick({DType::f16, DType::bf16});
  const Value x = d.cast(d.add(Op::exp, {d.input({d.size(4, 9), 8})}), dtype);
  return d.add(Op::linear, {d.shared(x), d.parameter({5, 8}, dtype), d.parameter({5}, dtype)});
}

}  // namespace

std::vector<Scene> layer_scenes() {
  using namespace passes;
  constexpr double kFewRoundingsToBfloat16 = 0x1p-6;
  return {
      {"flattened_map", permute_linear_weights, flattened_map},
      {"scale", fold_norms, scaled_layer<Op::mul>, kReordered},
      {"divisor", fold_norms, scaled_layer<Op::div>, kReordered},
      {"added_shift", fold_norms, scaled_layer<Op::add>, kReordered},
      {"subtracted_shift", fold_norms, scaled_layer<Op::sub>, kReordered},
      {"parallel_layers", merge_parallel_layers, parallel_layers, kReordered},
      {"sibling_layers", merge_narrow_layers, sibling_layers, kReordered},
      {"residual", for_cpu<fuse_epilogues>, layer_with<plus_residual>, kReordered},
      {"clamp", for_cpu<fuse_epilogues>, layer_with<clamped>, kReordered},
      {"silu", for_cpu<fuse_epilogues>, layer_with<silu>, kReordered},
      {"hard_swish", for_cpu<fuse_epilogues>, layer_with<hard_swish>, kReordered},
      {"gelu", for_cpu<fuse_epilogues>, layer_with<gelu>, kReordered},
      {"last_residual", for_cpu<fuse_epilogues>, activated_with_residual, kReordered},
      {"upsampled_concat", convolve_before_resizing, upsampled_concat, kReordered},
      {"photo_layer", for_cpu<read_planes>, photo_layer, kReordered},
      {"gate", for_cpu<fuse_epilogues>, gated_layer, kReordered},
      {"epilogue_chain", for_cpu<fuse_epilogues>, epilogue_chain, kReordered},
      {"differentiable_residual", for_cpu<fuse_differentiable_epilogues>, layer_with<plus_residual>, kReordered},
      {"differentiable_clamp", for_cpu<fuse_differentiable_epilogues>, layer_with<clamped>, kReordered},
      {"scaled_softmax", for_cpu<scale_softmax>, scaled_softmax},
      {"formula", for_gpu<expand_formulas>, any_layer, kReordered},
      {"clamped_formula", for_gpu<expand_formulas>, layer_with<clamped>, kReordered},
      {"shared_head", group_shared_layers, shared_head, kReordered},
      {"half_decision", widen_halves, half_decision},
      {"half_embedding", widen_halves, half_embedding},
      {"half_layer", widen_halves, half_layer, kFewRoundingsToBfloat16},
  };
}

}  // namespace boxwright::testing
