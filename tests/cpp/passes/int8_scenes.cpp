// Rules about layers with a grid. Every scale is a power of two, so float32 is exact and no rounding can differ.
#include "ir/term.h"
#include "passes/passes.h"
#include "passes/scenes.h"

namespace boxwright::testing {
namespace {

constexpr int64_t kChannels = 4;

/// Mostly one grid, since only then can tensors stay bytes.
ops::ByteGrid any_grid(Draft& d) { return d.one_in(6) ? ops::ByteGrid{{0.25, 3}} : ops::ByteGrid{{0.0625, 100}}; }

Value weight_on_grid(Draft& d, const Ints& shape) {
  const Shape sizes(shape.begin(), shape.end());
  std::string numbers(d.value_of(element_count(sizes)), '\0');
  for (char& number : numbers) number = static_cast<char>(d.random.integer(-127, 127));
  for (size_t first = 0; first < numbers.size(); first += numbers.size() / shape[0]) numbers[first] = 127;
  return Term(d, d.add(Op::constant, {}, ops::Constant{DType::i8, sizes, numbers})).to(DType::f32) * 0x1p-7;
}

/// It keeps the shape. None has a float32 algorithm that rounds, as Winograd's do.
Value layer_on_grid(Draft& d, Value x) {
  const ops::Int8Input input{d.one_in(8) ? std::nullopt : std::optional(any_grid(d))};
  if (!input.x_grid) x = d.add(Op::round_to_grid, {x}, ops::RoundToGrid{{any_grid(d)}});
  const int64_t channels = d.value_of(x.shape()[3]);
  const Value bias = d.parameter({kChannels});
  if (d.one_in(4)) {
    return d.add(Op::linear, {x, weight_on_grid(d, {kChannels, channels}), bias}, ops::Linear{.int8 = input});
  }
  const int64_t width = d.random.pick({1, 3});
  const int64_t groups = channels == kChannels && d.one_in(3) ? kChannels : 1;
  const Value weight = weight_on_grid(d, {kChannels, channels / groups, 1, width});
  return d.add(Op::conv, {x, weight, bias},
               ops::Conv{.geometry = {.padding = {0, width / 2}, .groups = groups}, .int8 = input});
}

Value first_layer(Draft& d) {
  return layer_on_grid(d, d.rough_input({d.size(d.one_in(12) ? 0 : 1, 2), d.size(3, 5), d.size(3, 5), kChannels}));
}

Value moved(Draft& d, Value x) {
  const ops::ExprPair size{x.shape()[1], x.shape()[2]};
  switch (d.random.integer(0, 5)) {
    case 0:
      return d.slice(x, 3, d.random.integer(0, 1), 2);
    case 1:
      return d.add(Op::max_pool, {x}, ops::MaxPool{size, {.kernel = {3, 3}, .padding = {1, 1}}});
    case 2:
      return d.add(Op::resize_nearest, {x},
                   ops::ResizeNearest{{{size[0] * 2, size[1]}, {Expr::real(0), Expr::real(0)}}});
    case 3:
      return d.permute(x, {0, 2, 1, 3});
    case 4:
      return d.concat({x, d.one_in(3)       ? d.number(x, 0.7)
                          : d.random.coin() ? d.input(x.shape())
                                            : layer_on_grid(d, x)},
                      3);
    default:
      return d.add(Op::overwrite, {d.number(x, 0), d.slice(x, 1, 0, 2)}, ops::Overwrite{{0, 1, 0, 0}, {1, 1, 1, 1}});
  }
}

Value moved_bytes(Draft& d) {
  Value x = d.shared(first_layer(d));
  for (int64_t left = d.random.integer(0, 2); left > 0; --left) x = d.shared(moved(d, x));
  return layer_on_grid(d, x);
}

Value residual_bytes(Draft& d) {
  const Value x = d.shared(Term(d, first_layer(d)).at_least(0.0));
  const Term residual(d, d.one_in(4) ? x : d.add(Op::round_to_grid, {x}, ops::RoundToGrid{{any_grid(d)}}));
  const Term y(d, d.shared(layer_on_grid(d, x)));
  return layer_on_grid(d, d.random.coin() ? (y + residual).at_least(0.0) : y.at_most(2.0) + residual);
}

/// One channel of each image, as a mask head takes it.
Value chosen_filters(Draft& d) {
  const Value x = d.input({d.size(1, 3), 2, 3, kChannels});
  const Values operands{x, weight_on_grid(d, {kChannels, kChannels, 1, 1}), d.parameter({kChannels})};
  const Value y = d.permute(d.add(Op::conv, operands, ops::Conv{.int8 = {any_grid(d)}}), {0, 3, 1, 2});
  return d.add(Op::gather, {y, d.iota(x.shape()[0]), d.positions({x.shape()[0]}, kChannels)}, ops::Gather{true});
}

Value rounded_planes(Draft& d) {
  return layer_on_grid(d,
                       d.shared(d.permute(d.rough_input({1, d.random.integer(3, 5), 2, d.size(1, 9)}), {0, 2, 3, 1})));
}

}  // namespace

std::vector<Scene> int8_scenes() {
  using namespace passes;
  return {
      {"moved_bytes", for_cpu<multiply_in_int8>, moved_bytes},
      {"residual_bytes", for_cpu<multiply_in_int8>, residual_bytes},
      {"rounded_planes", for_cpu<multiply_in_int8>, rounded_planes},
      {"chosen_filters_on_a_grid", hoist_gathers, chosen_filters},
      {"rounded_inputs", for_gpu<multiply_in_int8>, residual_bytes},
  };
}

}  // namespace boxwright::testing
