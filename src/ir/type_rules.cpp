#include "ir/type_rules.h"

#include <algorithm>

#include "ir/error.h"

namespace boxwright::rules {
namespace {

void expect(Value value, DType dtype, const Shape& shape) {
  ensure(value.dtype() == dtype && value.shape() == shape, "expected ", Type{dtype, shape}, ", got ", value.type());
}

const Shape& shape_of_rank(Value value, int64_t rank) {
  ensure(value.rank() == rank, "expected ", rank, " axes, got ", value.type());
  return value.shape();
}

const Expr& last_size(Value value) {
  ensure(value.rank() > 0, "expected at least one axis");
  return value.shape().back();
}

int64_t axis_of(const Node& node) {
  const int64_t axis = node.attributes.integer("axis");
  ensure(axis >= 0 && axis < node.operands[0].rank(), "no axis ", axis, " in ", node.operands[0].type());
  return axis;
}

const Shape& pair(const Node& node, std::string_view name) {
  ensure(node.attributes.exprs(name).size() == 2, "'", name, "' must have two entries");
  return node.attributes.exprs(name);
}

Types like_first(const Node& node, Shape shape) { return {{node.operands[0].dtype(), std::move(shape)}}; }

Types pointwise(const Node& node, bool allowed) {
  const Value first = node.operands[0];
  ensure(allowed, "is not defined on ", first.dtype());
  for (const Value operand : node.operands) expect(operand, first.dtype(), first.shape());
  return {first.type()};
}

Shape indexed_shape(Value x, const Values& indices) {
  ensure(std::ssize(indices) <= x.rank(), "too many indices for ", x.type());
  for (const Value index : indices) expect(index, DType::i64, indices[0].shape());
  return joined(indices[0].shape(), tail(x.shape(), std::ssize(indices)));
}

Types layer(const Node& node, const Shape& shape) {
  const DType dtype = node.operands[0].dtype();
  ensure(is_float(dtype) && node.operands[1].dtype() == dtype, "expected floats of one dtype");
  expect(node.operands[2], dtype, {shape.back()});
  if (node.attributes.flag("sparse")) {
    ensure(node.op == Op::conv && node.operands.size() == 4, "only a convolution with a mask can be sparse");
    expect(node.operands[3], DType::boolean, part(shape, 0, 3));
  } else {
    const bool gated = node.attributes.flag("gated");
    ensure(gated ? node.op == Op::conv_transpose && node.operands.size() > 3 : node.operands.size() < 5,
           "only a transposed convolution can be gated, by its last operand");
    for (size_t i = 3; i < node.operands.size(); ++i) expect(node.operands[i], dtype, shape);
  }
  if (node.attributes.has("clamp")) pair(node, "clamp");
  return like_first(node, shape);
}

Types positions(const Node& node) {
  const Expr& count = node.attributes.expr("defines");
  ensure(count.is_symbol() && count->bound, "'defines' must be a size symbol with a bound");
  return {{DType::i64, {count}}};
}

void expect_floats(Value value, const Shape& shape) {
  ensure(is_float(value.dtype()), "expected floats, got ", value.type());
  expect(value, value.dtype(), shape);
}

/// Of `count` RoIs pooled from maps of `channels`.
Shape pooled_shape(const Node& node, const Expr& count, const Expr& channels) {
  const Shape& size = pair(node, "size");
  const bool by_position = node.attributes.flag("position_sensitive");
  return {count, size[0], size[1], by_position ? floor_div(channels, size[0] * size[1]) : channels};
}

}  // namespace

Types declared(const Node& node) {
  ensure(node.attributes.integer("index") >= 0, "negative index");
  return {{node.attributes.dtype(), node.attributes.exprs("shape")}};
}

Types constant(const Node& node) {
  const Type type{node.attributes.dtype(), node.attributes.exprs("shape")};
  ensure(element_count(type.shape) * byte_size(type.dtype) == node.attributes.text("data").size(),
         "the data does not fill ", type);
  return {type};
}

Types scalar(const Node& node) {
  const DType dtype = node.attributes.dtype();
  ensure(node.attributes.expr("value")->type == scalar_type(dtype), "the value does not suit ", dtype);
  return {{dtype, {}}};
}

Types iota(const Node& node) { return {{DType::i64, {node.attributes.expr("size")}}}; }

Types on_floats(const Node& node) { return pointwise(node, is_float(node.operands[0].dtype())); }
Types on_numbers(const Node& node) { return pointwise(node, node.operands[0].dtype() != DType::boolean); }
Types on_bits(const Node& node) { return pointwise(node, !is_float(node.operands[0].dtype())); }
Types on_anything(const Node& node) { return pointwise(node, true); }
Types comparison(const Node& node) { return {{DType::boolean, on_anything(node)[0].shape}}; }
Types cast(const Node& node) { return {{node.attributes.dtype(), node.operands[0].shape()}}; }

Types where(const Node& node) {
  const Value then = node.operands[1];
  expect(node.operands[0], DType::boolean, then.shape());
  expect(node.operands[2], then.dtype(), then.shape());
  return {then.type()};
}

Types reshape(const Node& node) {
  const Shape& shape = node.attributes.exprs("shape");
  const Shape& from = node.operands[0].shape();
  ensure(!equal(element_count(shape), element_count(from)).is_false(), "cannot turn ", from, " into ", shape);
  return like_first(node, shape);
}

Types permute(const Node& node) {
  const Ints order = node.attributes.integers("order");
  ensure(std::ranges::is_permutation(order, axis_range(0, node.operands[0].rank())), order, " is no order of ",
         node.operands[0].type());
  return like_first(node, permuted(node.operands[0].shape(), order));
}

Types expand(const Node& node) {
  const Shape& shape = node.attributes.exprs("shape");
  const Shape& from = shape_of_rank(node.operands[0], std::ssize(shape));
  for (size_t i = 0; i < shape.size(); ++i) ensure(from[i] == 1 || from[i] == shape[i], from, " to ", shape);
  return like_first(node, shape);
}

Types slice(const Node& node) {
  ensure(node.attributes.integer("step") != 0 && node.attributes.expr("start")->type == ExprType::integer,
         "expected an integer start and a step other than 0");
  Shape shape = node.operands[0].shape();
  shape[axis_of(node)] = node.attributes.expr("size");
  return like_first(node, shape);
}

Types concat(const Node& node) {
  const int64_t axis = axis_of(node);
  Shape shape = node.operands[0].shape();
  Expr total = 0;
  for (const Value piece : node.operands) {
    shape[axis] = shape_of_rank(piece, std::ssize(shape))[axis];
    expect(piece, node.operands[0].dtype(), shape);
    total = total + shape[axis];
  }
  shape[axis] = total;
  return like_first(node, shape);
}

Types overwrite(const Node& node) {
  const Value x = node.operands[0];
  expect(node.operands[1], x.dtype(), shape_of_rank(node.operands[1], x.rank()));
  ensure(node.attributes.exprs("starts").size() == x.rank() && node.attributes.integers("steps").size() == x.rank(),
         "expected a start and a step for each axis");
  return {x.type()};
}

Types gather(const Node& node) { return like_first(node, indexed_shape(node.operands[0], tail(node.operands, 1))); }

Types scatter(const Node& node) {
  const Value x = node.operands[0];
  expect(node.operands[1], x.dtype(), indexed_shape(x, tail(node.operands, 2)));
  return {x.type()};
}

Types reduce(const Node& node) {
  const Ints axes = node.attributes.integers("axes");
  const Ints all = axis_range(0, node.operands[0].rank());
  ensure(std::ranges::is_sorted(axes) && std::ranges::includes(all, axes), "bad axes ", axes);
  Ints kept;
  std::ranges::set_difference(all, axes, std::back_inserter(kept));
  return like_first(node, permuted(node.operands[0].shape(), kept));
}

Types reduce_to_index(const Node& node) { return {{DType::i64, reduce(node)[0].shape}}; }

Types conv(const Node& node) {
  Shape shape = shape_of_rank(node.operands[0], 4);
  const Shape& weight = shape_of_rank(node.operands[1], 4);
  ensure(shape[3] == weight[1] * node.attributes.integer("groups"), "channels of ", shape, " do not fit ", weight);
  for (int i = 0; i < 2; ++i) {
    const Expr reach = pair(node, "dilation")[i] * (weight[2 + i] - 1) + 1;
    shape[1 + i] = floor_div(shape[1 + i] + pair(node, "padding")[i] * 2 - reach, pair(node, "stride")[i]) + 1;
  }
  shape[3] = weight[0];
  return layer(node, shape);
}

Types conv_transpose(const Node& node) {
  Shape shape = shape_of_rank(node.operands[0], 4);
  const Shape& weight = shape_of_rank(node.operands[1], 4);
  ensure(shape[3] == weight[0], "channels of ", shape, " do not fit ", weight);
  for (int i = 0; i < 2; ++i) {
    const Expr reach = pair(node, "dilation")[i] * (weight[2 + i] - 1) + 1;
    const Expr least = (shape[1 + i] - 1) * pair(node, "stride")[i] - pair(node, "padding")[i] * 2 + reach;
    shape[1 + i] = node.attributes.has("size") ? pair(node, "size")[i] : least + pair(node, "output_padding")[i];
  }
  shape[3] = weight[1] * node.attributes.integer("groups");
  return layer(node, shape);
}

Types linear(const Node& node) {
  Shape shape = node.operands[0].shape();
  const Shape& weight = shape_of_rank(node.operands[1], 2);
  ensure(last_size(node.operands[0]) == weight[1], shape, " does not fit ", weight);
  shape.back() = weight[0];
  return layer(node, shape);
}

Types matmul(const Node& node) {
  const Shape& a = shape_of_rank(node.operands[0], 3);
  const Expr& columns = last_size(node.operands[1]);
  expect(node.operands[1], node.operands[0].dtype(), {a[0], a[2], columns});
  return like_first(node, {a[0], a[1], columns});
}

Types attention(const Node& node) {
  const DType dtype = node.operands[0].dtype();
  const Shape& query = shape_of_rank(node.operands[0], 4);
  const Shape& value = shape_of_rank(node.operands[2], 4);
  expect(node.operands[1], dtype, {query[0], value[1], value[2], query[3]});
  expect(node.operands[2], dtype, {query[0], value[1], value[2], value[3]});
  if (node.operands.size() > 3) {
    const Shape& bias = shape_of_rank(node.operands[3], 4);
    const auto whole_or_one = [&](int axis, const Expr& size) { return bias[axis] == 1 ? bias[axis] : size; };
    expect_floats(node.operands[3],
                  {whole_or_one(0, query[0]), whole_or_one(1, query[2]), whole_or_one(2, query[1]), value[1]});
  }
  return like_first(node, {query[0], query[1], query[2], value[3]});
}

Types sample_points(const Node& node) {
  const Shape& x = shape_of_rank(node.operands[0], 4);
  const Shape& points = shape_of_rank(node.operands[1], 3);
  for (const Value operand : tail(node.operands, 1)) expect_floats(operand, {x[0], points[1], points[2]});
  return like_first(node, {x[0], points[1], x[3]});
}

Types resample(const Node& node) {
  const Shape& x = shape_of_rank(node.operands[0], 4);
  return like_first(node, {x[0], pair(node, "size")[0], pair(node, "size")[1], x[3]});
}

Types norm(const Node& node) {
  expect(node.operands[1], node.operands[0].dtype(), {last_size(node.operands[0])});
  return layer(node, node.operands[0].shape());
}

Types along_rows(const Node& node) {
  last_size(node.operands[0]);
  return {node.operands[0].type()};
}

Types top_k(const Node& node) {
  Shape shape = along_rows(node)[0].shape;
  shape.back() = node.attributes.expr("k");
  return {{node.operands[0].dtype(), shape}, {DType::i64, shape}};
}

Types nonzero(const Node& node) {
  expect(node.operands[0], DType::boolean, node.operands[0].shape());
  return positions(node);
}

Types nms(const Node& node) {
  const Expr& count = shape_of_rank(node.operands[1], 1)[0];
  expect_floats(node.operands[0], {count, 4});
  expect_floats(node.operands[1], {count});
  if (node.operands.size() > 2) expect(node.operands[2], DType::i64, {count});
  return positions(node);
}

Types roi_align(const Node& node) {
  const Expr& count = shape_of_rank(node.operands[1], 1)[0];
  const Values maps = tail(node.operands, 2);
  const Shape& first = shape_of_rank(maps[0], 4);
  expect_floats(node.operands[0], {count, 5});
  expect(node.operands[1], DType::i64, {count});
  expect_floats(maps[0], first);
  for (const Value map : maps) {
    const Shape& shape = shape_of_rank(map, 4);
    expect(map, maps[0].dtype(), {first[0], shape[1], shape[2], first[3]});
  }
  ensure(node.attributes.reals("scales").size() == maps.size(), "expected a scale for each level");
  return {{maps[0].dtype(), pooled_shape(node, count, first[3])}};
}

Types roi_pool(const Node& node) {
  const Expr& count = shape_of_rank(node.operands[0], 2)[0];
  expect_floats(node.operands[0], {count, 5});
  expect_floats(node.operands[1], node.operands[1].shape());
  const Type pooled{node.operands[1].dtype(), pooled_shape(node, count, shape_of_rank(node.operands[1], 4)[3])};
  if (node.attributes.flag("position_sensitive")) return {pooled};
  return {pooled, {DType::i32, pooled.shape}};
}

Types paste_masks(const Node& node) {
  const Expr& count = shape_of_rank(node.operands[0], 3)[0];
  expect(node.operands[1], DType::i64, {count, 4});
  return like_first(node, {count, pair(node, "size")[0], pair(node, "size")[1]});
}

Types paste_sampled(const Node& node) {
  const Expr& count = shape_of_rank(node.operands[0], 3)[0];
  expect_floats(node.operands[1], {count, 4});
  const DType dtype = node.attributes.real("threshold") >= 0 ? DType::boolean : DType::u8;
  return {{dtype, joined({count}, pair(node, "size"))}};
}

Types resized_peaks(const Node& node) {
  const Shape shape = part(shape_of_rank(node.operands[0], 4), 0, 2);
  expect_floats(node.operands[1], {shape[0], 2});
  return {{node.operands[0].dtype(), shape}, {DType::i64, shape}};
}

Types conv_weight_gradient(const Node& node) {
  ensure(node.operands.size() % 2 == 0, "expected pairs of an input and a gradient");
  const Expr& inputs = last_size(node.operands[0]);
  const Expr& outputs = last_size(node.operands[1]);
  for (size_t i = 0; i < node.operands.size(); i += 2) {
    const Shape& x = shape_of_rank(node.operands[i], 4);
    const Shape& gradient = shape_of_rank(node.operands[i + 1], 4);
    expect_floats(node.operands[i], {x[0], x[1], x[2], inputs});
    expect(node.operands[i + 1], node.operands[i].dtype(), {x[0], gradient[1], gradient[2], outputs});
  }
  return like_first(node,
                    joined({outputs, floor_div(inputs, node.attributes.integer("groups"))}, pair(node, "kernel")));
}

Types max_pool_gradient(const Node& node) {
  const Shape& x = shape_of_rank(node.operands[0], 4);
  const Shape& gradient = shape_of_rank(node.operands[1], 4);
  expect(node.operands[1], node.operands[0].dtype(), {x[0], gradient[1], gradient[2], x[3]});
  return like_first(node, x);
}

Types roi_align_gradient(const Node& node) {
  const Attributes& attributes = node.attributes;
  const Expr& count = shape_of_rank(node.operands[1], 1)[0];
  expect_floats(node.operands[0], {count, 5});
  expect(node.operands[1], DType::i64, {count});
  expect_floats(node.operands[2], pooled_shape(node, count, attributes.expr("channels")));
  const size_t levels = attributes.reals("scales").size();
  ensure(attributes.exprs("heights").size() == levels && attributes.exprs("widths").size() == levels,
         "expected a scale, a height and a width for each level");
  Types types;
  for (size_t i = 0; i < levels; ++i) {
    types.push_back({node.operands[2].dtype(),
                     {attributes.expr("batch"), attributes.exprs("heights")[i], attributes.exprs("widths")[i],
                      attributes.expr("channels")}});
  }
  return types;
}

Types library(const Node& node) { return like_first(node, node.attributes.exprs("shape")); }

Types item(const Node& node) {
  shape_of_rank(node.operands[0], 0);
  const Expr& symbol = node.attributes.expr("defines");
  ensure(symbol.is_symbol() && symbol->type == scalar_type(node.operands[0].dtype()), "bad symbol ", symbol);
  return {};
}

Types given(const Node& node) {
  ensure(node.attributes.expr("defines").is_symbol(), "'defines' must be a symbol");
  return {};
}

Types draw(const Node& node) { return {{node.attributes.dtype(), node.attributes.exprs("shape")}}; }

Types check(const Node& node) {
  ensure(node.attributes.expr("condition")->type == ExprType::boolean, "the condition must be a boolean");
  return {};
}

}  // namespace boxwright::rules
