#include "ir/ops/control.h"

#include <algorithm>
#include <map>
#include <set>

namespace boxwright::ops {
namespace {

bool is_size_symbol(const Expr& e) { return e.is_symbol() && e->type == ExprType::integer && e->range.low == 0; }

void check_arguments(const Region& region, const Values& operands) {
  for (const auto& node : region.graph().nodes()) {
    if (node->op != Op::argument) continue;
    const int64_t index = node->as<Source>().index;
    ensure(index < std::ssize(operands), "there is no operand for argument ", index);
    expect(operands[index], node->types[0].dtype, node->types[0].shape);
  }
}

std::vector<Shape> without_repeats(std::vector<Shape> items) {
  std::set<Shape> seen;
  std::erase_if(items, [&](const Shape& item) { return !seen.insert(item).second; });
  return items;
}

/// The simplifier would trust a bound, which nothing checks. `setting` is needed before any of the symbols is known.
std::map<Shape, Expr> symbols_for(const std::vector<Shape>& inner_sizes, const Shape& defines, const Expr& setting) {
  ensure(defines.size() == inner_sizes.size(), "'defines' must have ", inner_sizes.size(), " entries");
  std::map<Shape, Expr> symbols;
  for (size_t i = 0; i < defines.size(); ++i) {
    ensure(is_size_symbol(defines[i]) && !defines[i]->bound, "'defines' must hold size symbols without bounds");
    ensure(!std::ranges::binary_search(setting->symbols, defines[i]->number.i), "needs the ", defines[i],
           " it defines");
    symbols.emplace(inner_sizes[i], defines[i]);
  }
  return symbols;
}

bool may_have_no_value(const Expr& e, std::set<Expr>& seen) {
  if (!seen.insert(e).second) return false;
  const bool divides = e->op == ExprOp::floor_div && !e->args[1].is_constant();
  return divides || e->op == ExprOp::to_integer || e->op == ExprOp::real_div ||
         std::ranges::any_of(e->args, [&](const Expr& arg) { return may_have_no_value(arg, seen); });
}

/// Without an iteration, `length` must not divide by zero.
Expr total_length(const Expr& count, const Expr& length) {
  std::set<Expr> seen;
  return count * (may_have_no_value(length, seen) ? select(equal(count, 0), 0, length) : length);
}

Shape iteration_bounds(const Region& body) {
  Shape bounds;
  for (const auto& node : body.graph().nodes()) {
    const auto* iteration = node->attributes.find<Iteration>();
    if (iteration && iteration->defines->bound) bounds.push_back(*iteration->defines->bound);
  }
  return bounds;
}

}  // namespace

Types Iteration::infer(const Values& /*operands*/) const {
  ensure(is_size_symbol(defines), "'defines' must be a size symbol");
  return {};
}

std::vector<Shape> If::inner_sizes() const {
  const Values& firsts = then.graph().outputs;
  const Values& seconds = otherwise.graph().outputs;
  ensure(firsts.size() == seconds.size(), "the sides have ", firsts.size(), " and ", seconds.size(), " results");
  std::vector<Shape> pairs;
  for (size_t i = 0; i < firsts.size(); ++i) {
    ensure(firsts[i].dtype() == seconds[i].dtype() && firsts[i].rank() == seconds[i].rank(), "result ", i, " is ",
           firsts[i].type(), " on one side and ", seconds[i].type(), " on the other");
    for (int64_t axis = 0; axis < firsts[i].rank(); ++axis) {
      const Shape pair{firsts[i].shape()[axis], seconds[i].shape()[axis]};
      if (!then.is_outer(pair[0]) || !otherwise.is_outer(pair[1])) pairs.push_back(pair);
    }
  }
  return without_repeats(std::move(pairs));
}

Types If::infer(const Values& operands) const {
  ensure(condition->type == ExprType::boolean, "the condition must be a boolean");
  check_arguments(then, operands);
  check_arguments(otherwise, operands);
  const auto symbols = symbols_for(inner_sizes(), sizes.defines, condition);
  Types types;
  for (const Value first : then.graph().outputs) {
    const Value second = otherwise.graph().outputs[types.size()];
    Type& type = types.emplace_back(Type{first.dtype()});
    for (int64_t axis = 0; axis < first.rank(); ++axis) {
      const Shape pair{first.shape()[axis], second.shape()[axis]};
      type.shape.push_back(symbols.contains(pair) ? symbols.at(pair) : select(condition, pair[0], pair[1]));
    }
  }
  return types;
}

std::vector<Shape> Map::inner_sizes() const {
  ensure(carried >= 0 && carried <= std::ssize(body.graph().outputs), "the body cannot carry ", carried, " results");
  std::vector<Shape> lengths;
  for (const Value piece : tail(body.graph().outputs, carried)) {
    expect_axis(piece, 0);
    if (!body.is_outer(piece.shape()[0])) lengths.push_back({piece.shape()[0]});
  }
  return without_repeats(std::move(lengths));
}

Types Map::infer(const Values& operands) const {
  const auto is_outer = [&](const Expr& e) { return body.is_outer(e); };
  ensure(count->type == ExprType::integer, "the count must be an integer");
  ensure(std::ranges::all_of(iteration_bounds(body), is_outer), "the iteration's bound must be known outside the body");
  check_arguments(body, operands);
  const auto symbols = symbols_for(inner_sizes(), sizes.defines, count);
  ensure(carried <= std::ssize(operands), "each carried value needs an operand");
  Types types;
  for (const Value result : body.graph().outputs) {
    Type type = result.type();
    if (std::ssize(types) < carried) {
      expect(result, operands[types.size()].dtype(), operands[types.size()].shape());
    } else {
      ensure(!reversed, "collects nothing in reverse");
      ensure(std::ranges::all_of(tail(type.shape, 1), is_outer), "only the first axis of ", type, " may vary");
      const Shape length{type.shape[0]};
      type.shape[0] = symbols.contains(length) ? symbols.at(length) : total_length(count, length[0]);
    }
    types.push_back(std::move(type));
  }
  return types;
}

void Map::require(const Node& /*node*/, Preconditions& p) const {
  p.require(less_equal(0, count), "the count is negative");
  for (const Expr& bound : iteration_bounds(body)) {
    p.require(either(equal(count, 0), less_equal(count - 1, bound)), "the count exceeds the iteration's bound");
  }
}

}  // namespace boxwright::ops
