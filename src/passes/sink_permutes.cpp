#include <algorithm>

#include "ir/op_table.h"
#include "ir/regions.h"
#include "passes/axes.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

/// The order of the first operand that is a permute of real data. Constants and broadcasts follow the others for free.
std::optional<Ints> leading_order(const Values& operands) {
  for (const Value operand : operands) {
    if (operand.is(Op::permute) && !operand->constant && !operand->operands[0].is(Op::expand)) {
      return operand->as<ops::Permute>().order;
    }
  }
  return std::nullopt;
}

std::optional<Value> sink_past_reduction(Rewriter& r, const Node& node, Value x, const Ints& order) {
  const Ints named = permuted(order, node.as<ops::Reduce>().axes);
  Ints axes = named;
  std::ranges::sort(axes);
  if (ops::Reduce::gives_positions(node.op) && axes != named) return std::nullopt;

  Ints rest;
  for (const int64_t axis : order) {
    if (!std::ranges::binary_search(axes, axis))
      rest.push_back(axis - (std::ranges::lower_bound(axes, axis) - axes.begin()));
  }
  return r.permute(r.add(node.op, {x}, ops::Reduce{axes}), rest);
}

/// Passes a reshape by splitting axes where they lie in `x`, and by merging those that are neighbours there too.
std::optional<Value> sink_past_reshape(Rewriter& r, Value x, const Ints& order, const Shape& to) {
  const Shape from = permuted(x.shape(), order);
  if (std::ranges::is_sorted(permuted(order, non_unit_axes(from)))) return r.reshape(x, to);
  const auto groups = regrouping(from, to);
  if (!groups) return std::nullopt;

  const Ints long_axes = non_unit_axes(x.shape());
  Ints sources;  // For each new axis, the first axis of `x` that its group is made of.
  for (const AxisGroup& group : *groups) {
    const Ints merged = permuted(order, group.from);
    if (std::search(long_axes.begin(), long_axes.end(), merged.begin(), merged.end()) == long_axes.end())
      return std::nullopt;
    sources.insert(sources.end(), group.to.size(), merged[0]);
  }
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) sources.insert(sources.begin() + axis, axis == 0 ? -1 : sources[axis - 1]);
  }
  Ints stored = axis_range(0, std::ssize(to));
  std::ranges::stable_sort(stored, {}, [&](int64_t axis) { return sources[axis]; });
  return r.permute(r.reshape(x, permuted(to, stored)), inverse_order(stored));
}

/// Whether it works on each vector of its first operand alone, and gives one that is no longer to copy.
bool keeps_vectors_apart(const Node& node) {
  return node.op == Op::softmax || (ops::is_pointwise_conv(node) && node.operands.size() == 3 &&
                                    less_equal(node.types[0].shape[3], node.operands[0].shape()[3]).is_true());
}

std::optional<Value> sink(Rewriter& r, const Node& node, const Values& operands) {
  if (node.op == Op::permute) return r.permute(operands[0], node.as<ops::Permute>().order);
  const auto order = leading_order(operands);
  if (!order) return std::nullopt;
  if (has_trait(node.op, kReduction)) return sink_past_reduction(r, node, operands[0]->operands[0], *order);
  if (node.op == Op::reshape) return sink_past_reshape(r, operands[0]->operands[0], *order, node.types[0].shape);

  if (keeps_vectors_apart(node)) {
    if (leading_order({operands[0]}) != order || order->back() != std::ssize(*order) - 1) return std::nullopt;
    return r.permute(r.add_like(node, joined({operands[0]->operands[0]}, tail(operands, 1))), *order);
  }

  const Ints inverse = inverse_order(*order);
  Attributes attributes = node.attributes;
  if (const auto* slice = node.attributes.find<ops::Slice>()) {
    attributes = attributes.with(&ops::Slice::axis, (*order)[slice->axis]);
  } else if (const auto* concat = node.attributes.find<ops::Concat>()) {
    attributes = ops::Concat{(*order)[concat->axis]};
  } else if (const auto* overwrite = node.attributes.find<ops::Overwrite>()) {
    attributes = ops::Overwrite{permuted(overwrite->starts, inverse), permuted(overwrite->steps, inverse)};
  } else if (!has_trait(node.op, kPointwise)) {
    return std::nullopt;
  }
  Values inner;
  for (const Value operand : operands) inner.push_back(r.permute(operand, inverse));
  return r.permute(r.add(node.op, inner, attributes), *order);
}

/// By index: the permute that a region's operand or result leaves on the other side of the boundary.
using Orders = std::vector<std::optional<Ints>>;

/// `region`, taking each argument as it lay before its permute.
Graph with_permutes_within(const Graph& region, const Orders& orders) {
  Builder b;
  b.graph.outputs = append_graph(b, region, [&](const Node& node, const Values&) -> std::optional<Values> {
    if (node.op != Op::argument) return std::nullopt;
    const auto& [index, dtype, shape] = node.as<ops::Source>();
    const std::optional<Ints>& order = orders[index];
    if (!order) return std::nullopt;
    return Values{b.permute(add_argument(b, index, {dtype, permuted(shape, inverse_order(*order))}), *order)};
  });
  return std::move(b.graph);
}

/// `region`, giving each result as it lies before its permute.
Graph with_permutes_left_out(const Graph& region, const Orders& orders) {
  Builder b;
  Values outputs = append_graph(b, region, [](const Node&, const Values&) { return std::optional<Values>(); });
  for (size_t i = 0; i < outputs.size(); ++i) {
    b.origin = outputs[i]->origin;
    if (orders[i]) outputs[i] = b.permute(outputs[i], inverse_order(*orders[i]));
  }
  return extract(b.graph, outputs, true);
}

/// A carried value leaves an iteration as it came in, and a collected one must keep its first axis.
std::optional<Ints> result_order(const Attributes& attributes, int64_t result, const Orders& operand_orders) {
  const auto* map = attributes.find<ops::Map>();
  if (map && result < map->carried) return operand_orders[result];
  Values sides;
  for (const Region& region : attributes.regions()) sides.push_back(region.graph().outputs[result]);
  const auto order = leading_order(sides);
  return map && order && order->front() != 0 ? std::nullopt : order;
}

Values sink_through_regions(Rewriter& r, const Node& node, Values operands) {
  Orders operand_orders;
  for (Value& operand : operands) {
    if (operand_orders.emplace_back(leading_order({operand}))) operand = operand->operands[0];
  }
  const auto sunk_within = [&](const Graph& region) {
    return sink_permutes(with_permutes_within(region, operand_orders));
  };
  const Node sunk{.op = node.op, .attributes = with_regions(node, sunk_within)};

  Orders orders;
  for (const Value result : node.results())
    orders.push_back(result_order(sunk.attributes, result.index, operand_orders));
  const Attributes bare =
      with_regions(sunk, [&](const Graph& region) { return with_permutes_left_out(region, orders); });
  Values results = add_with_regions(r, node.op, operands, with_symbols_of(node, bare));
  for (Value& result : results) result = orders[result.index] ? r.permute(result, *orders[result.index]) : result;
  return results;
}

}  // namespace

Graph sink_permutes(const Graph& graph) { return Rewriter::run(graph, sink, sink_through_regions); }

}  // namespace boxwright::passes
