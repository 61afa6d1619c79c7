// Ops that only move elements. Each sends the gradient back along the way that they came.
#include "autodiff/rules.h"
#include "autodiff/sweep.h"

namespace boxwright::autodiff {
namespace {

void expand(Pullback& p) {
  const Shape& from = p.node.operands[0].shape();
  Ints stretched;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != p.gradient.shape()[axis]) stretched.push_back(axis);
  }
  p.give(0, p.b.reshape(summed(p.b, p.gradient, stretched), from));
}

void concat(Pullback& p) {
  const int64_t axis = p.node.as<ops::Concat>().axis;
  Expr start = 0;
  for (size_t i = 0; i < p.node.operands.size(); ++i) {
    const Expr& size = p.node.operands[i].shape()[axis];
    p.give(i, p.b.slice(p.gradient, axis, start, size));
    start = start + size;
  }
}

void overwrite(Pullback& p) {
  const Value patch = p.node.operands[1];
  const auto& place = p.node.as<ops::Overwrite>();
  Value covered = p.gradient;
  for (int64_t axis = 0; axis < patch.rank(); ++axis) {
    covered = p.b.slice(covered, axis, place.starts[axis], patch.shape()[axis], place.steps[axis]);
  }
  p.give(1, covered);
  p.give(0, p.b.add(Op::overwrite, {p.gradient, p.b.full_like(patch, 0)}, place));
}

/// As in PyTorch, every value for one place gets its gradient, even those that a later one replaced.
void scatter(Pullback& p) {
  const Values indices = tail(p.node.operands, 2);
  const auto& how = p.node.as<ops::Scatter>();
  p.give(1, p.b.add(Op::gather, joined({p.gradient}, indices), ops::Gather{how.from_end}));
  const Values erasing{p.gradient, p.operand(1).like(0)};
  p.give(0, how.accumulate ? p.gradient : p.b.add(Op::scatter, joined(erasing, indices), how));
}

void top_k(Pullback& p) {
  const Shape& shape = p.gradient.shape();
  Values indices;
  for (int64_t axis = 0; axis + 1 < std::ssize(shape); ++axis) indices.push_back(index_along(p.b, axis, shape));
  p.give_scattered(0, p.gradient, joined(indices, {p.result(1)}));
}

/// The kernel itself says where each pixel comes from, by resizing an image of row and column numbers.
void resize_nearest(Pullback& p) {
  const Shape plane{1, p.operand(0).shape()[1], p.operand(0).shape()[2], 1};
  const Value numbers = p.b.concat({index_along(p.b, 1, plane), index_along(p.b, 2, plane)}, 3);
  const Value picked =
      p.b.cast(p.b.add(Op::resize_nearest, {p.b.cast(numbers, DType::f32)}, p.node.attributes), DType::i64);
  const Shape pixels = part(p.gradient.shape(), 0, 3);
  const auto along = [&](int64_t channel) { return p.b.expand(p.b.select(picked, 3, channel), pixels); };
  p.give_scattered(0, p.gradient, {index_along(p.b, 0, pixels), along(0), along(1)});
}

}  // namespace

void add_movement_rules(Rules& rules) {
  rules[Op::reshape] = [](Pullback& p) { p.give(0, p.b.reshape(p.gradient, p.operand(0).shape())); };
  rules[Op::permute] = [](Pullback& p) {
    p.give(0, p.b.permute(p.gradient, inverse_order(p.node.as<ops::Permute>().order)));
  };
  rules[Op::slice] = [](Pullback& p) { p.sweep.add_sliced(p.node, p.gradient); };
  rules[Op::expand] = expand;
  rules[Op::concat] = concat;
  rules[Op::overwrite] = overwrite;
  rules[Op::gather] = [](Pullback& p) {
    p.give_scattered(0, p.gradient, tail(p.node.operands, 1), p.node.as<ops::Gather>().from_end);
  };
  rules[Op::scatter] = scatter;
  rules[Op::top_k] = top_k;
  rules[Op::resize_nearest] = resize_nearest;
  rules[Op::max_pool] = [](Pullback& p) {
    p.give(0, p.b.add(Op::max_pool_gradient, {p.operand(0), p.gradient},
                      ops::MaxPoolGradient{p.node.as<ops::PoolWindow>()}));
  };
}

}  // namespace boxwright::autodiff
