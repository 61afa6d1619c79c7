// Ops that only move elements. Each sends the gradient back along the way that they came.
#include "autodiff/rules.h"
#include "autodiff/sweep.h"

namespace boxwright::autodiff {
namespace {

void expand(Step& s) {
  const Shape& from = s.node.operands[0].shape();
  Ints stretched;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != s.gradient.shape()[axis]) stretched.push_back(axis);
  }
  s.give(0, s.b.reshape(summed(s.b, s.gradient, stretched), from));
}

void concat(Step& s) {
  const int64_t axis = s.attributes.integer("axis");
  Expr start = 0;
  for (size_t i = 0; i < s.node.operands.size(); ++i) {
    const Expr& size = s.node.operands[i].shape()[axis];
    s.give(i, s.b.slice(s.gradient, axis, start, size));
    start = start + size;
  }
}

void overwrite(Step& s) {
  const Value patch = s.node.operands[1];
  Value covered = s.gradient;
  for (int64_t axis = 0; axis < patch.rank(); ++axis) {
    covered = s.b.slice(covered, axis, s.attributes.exprs("starts")[axis], patch.shape()[axis],
                        s.attributes.integers("steps")[axis]);
  }
  s.give(1, covered);
  s.give(0, s.b.add(Op::overwrite, {s.gradient, s.b.full_like(patch, 0)}, s.attributes));
}

/// As in PyTorch, every value for one place gets its gradient, even those that a later one replaced.
void scatter(Step& s) {
  const Values indices = tail(s.node.operands, 2);
  s.give(1, s.b.add(Op::gather, joined({s.gradient}, indices), {{"from_end", s.attributes.flag("from_end")}}));
  const Values erasing{s.gradient, s.operand(1).like(0)};
  s.give(0,
         s.attributes.flag("accumulate") ? s.gradient : s.b.add(Op::scatter, joined(erasing, indices), s.attributes));
}

void top_k(Step& s) {
  const Shape& shape = s.gradient.shape();
  Values indices;
  for (int64_t axis = 0; axis + 1 < std::ssize(shape); ++axis) indices.push_back(index_along(s.b, axis, shape));
  s.give_scattered(0, s.gradient, joined(indices, {s.result(1)}));
}

/// The kernel itself says where each pixel comes from, by resizing an image of row and column numbers.
void resize_nearest(Step& s) {
  const Shape plane{1, s.operand(0).shape()[1], s.operand(0).shape()[2], 1};
  const Value numbers = s.b.concat({index_along(s.b, 1, plane), index_along(s.b, 2, plane)}, 3);
  const Value picked = s.b.cast(s.b.add(Op::resize_nearest, {s.b.cast(numbers, DType::f32)}, s.attributes), DType::i64);
  const Shape pixels = part(s.gradient.shape(), 0, 3);
  const auto along = [&](int64_t channel) { return s.b.expand(s.b.select(picked, 3, channel), pixels); };
  s.give_scattered(0, s.gradient, {index_along(s.b, 0, pixels), along(0), along(1)});
}

}  // namespace

void add_movement_rules(Rules& rules) {
  rules[Op::reshape] = [](Step& s) { s.give(0, s.b.reshape(s.gradient, s.operand(0).shape())); };
  rules[Op::permute] = [](Step& s) {
    s.give(0, s.b.permute(s.gradient, inverse_order(s.attributes.integers("order"))));
  };
  rules[Op::slice] = [](Step& s) { s.sweep.add_sliced(s.node, s.gradient); };
  rules[Op::expand] = expand;
  rules[Op::concat] = concat;
  rules[Op::overwrite] = overwrite;
  rules[Op::gather] = [](Step& s) {
    s.give_scattered(0, s.gradient, tail(s.node.operands, 1), s.attributes.flag("from_end"));
  };
  rules[Op::scatter] = scatter;
  rules[Op::top_k] = top_k;
  rules[Op::resize_nearest] = resize_nearest;
  rules[Op::max_pool] = [](Step& s) {
    s.give(0, s.b.add(Op::max_pool_gradient, {s.operand(0), s.gradient}, s.attributes));
  };
}

}  // namespace boxwright::autodiff
