// Ops that rearrange whole tensors: joining, repeating, flipping and shuffling.
#include <algorithm>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Values promoted_pieces(Call& c) {
  Values pieces = c.at(0).tensors();
  if (pieces.empty()) bad_input(c.name(), ": expected at least one tensor");
  DType dtype = pieces[0].dtype();
  for (const Value piece : pieces) dtype = promote(dtype, piece.dtype());
  for (Value& piece : pieces) piece = c.b.cast(piece, dtype);
  return pieces;
}

Value join(Call& c, Values pieces, int64_t axis) {
  Shape shape = pieces[0].shape();
  for (const Value piece : pieces) {
    c.require_rank(piece, std::ssize(shape), std::ssize(shape), "every tensor");
    for (size_t i = 0; i < shape.size(); ++i) {
      if (piece.shape()[i].is_constant()) shape[i] = piece.shape()[i];
    }
  }
  for (Value& piece : pieces) {
    for (int64_t i = 0; i < piece.rank(); ++i) {
      if (i != axis) piece = c.with_size(piece, i, shape[i], join_text("elements in dimension ", i, " of each tensor"));
    }
  }
  return c.b.concat(pieces, axis);
}

Value cat(Call& c) {
  Values pieces = promoted_pieces(c);
  const int64_t rank = std::ranges::max(pieces, {}, &Value::rank).rank();
  if (rank == 0) bad_input("cat: cannot join tensors without dimensions");
  // PyTorch lets a tensor of shape [0] be joined to any other.
  const auto skipped = std::stable_partition(pieces.begin(), pieces.end(), [&](Value x) {
    return x.rank() != 1 || rank == 1 || !c.sizes.decide(equal(x.shape()[0], 0));
  });
  Value whole = join(c, {pieces.begin(), skipped}, c.axis("dim", rank));
  for (const Value empty : Values(skipped, pieces.end())) whole = with_zero_gradient(c, whole, empty);
  return whole;
}

Value stack(Call& c) {
  Values pieces = promoted_pieces(c);
  const int64_t rank = pieces[0].rank();
  const int64_t axis = c.axis("dim", rank + 1);
  for (Value& piece : pieces) {
    c.require_rank(piece, rank, rank, "every tensor");
    piece = c.b.unsqueeze(piece, axis);
  }
  return join(c, pieces, axis);
}

/// Repeats the whole of `axis`, or with `each`, every element of it in turn.
Value repeat_axis(Builder& b, Value x, int64_t axis, const Expr& times, bool each) {
  Shape result = x.shape();
  result[axis] = result[axis] * times;
  const int64_t added = each ? axis + 1 : axis;
  x = b.unsqueeze(x, added);
  Shape stretched = x.shape();
  stretched[added] = times;
  return b.reshape(b.expand(x, stretched), result);
}

Value repeat(Call& c) {
  const Shape times = c.checked_shape(c["repeats"]);
  c.require_rank(c.self(), 0, std::ssize(times), "the tensor");
  Value x = c.b.reshape(c.self(), joined(Shape(times.size() - c.self().rank(), 1), c.self().shape()));
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = repeat_axis(c.b, x, axis, times[axis], false);
  return x;
}

Value flat_unless(Call& c, bool keep) { return keep ? c.self() : flattened(c.b, c.self()); }

/// Each place of `counts`, as often as it says.
Value repeated_places(Call& c, Value counts) {
  if (counts.dtype() != DType::i64 && counts.dtype() != DType::i32) {
    bad_input(c.name(), ": expected repeats of int64 or int32, got ", counts.dtype());
  }
  counts = c.b.cast(counts, DType::i64);
  const auto over_all = [&](Op op) { return c.item(c.b.add(op, {counts}, ops::Reduce{{0}})); };
  const Expr total = over_all(Op::reduce_sum);
  c.require(less_equal(0, over_all(Op::reduce_min)), "repeats cannot be negative");
  const Expr size = c.has("output_size") ? c["output_size"].number() : maximum(total, 0);
  c.require(equal(size, total), "output_size is {}, but the repeats add up to {}", {size, total});
  const Value ends = c.b.unsqueeze(c.b.add(Op::cumsum, {counts}), 0);
  return c.b.select(insertion_points(c.b, ends, c.b.unsqueeze(c.b.iota(size), 0), true), 0, 0);
}

Value repeat_interleave(Call& c) {
  if (c["repeats"].is_tensor()) c.require_rank(c["repeats"].tensor(), c.has("self") ? 0 : 1, 1, "repeats");
  if (!c.has("self")) return c.b.cast(repeated_places(c, c.self()), c.self().dtype());
  const Value x = flat_unless(c, c.has("dim") && c.self().rank() > 0);
  const int64_t axis = c.has("dim") ? c.axis("dim", x.rank()) : 0;
  if (!c["repeats"].is_tensor()) return repeat_axis(c.b, x, axis, c.checked_shape(c["repeats"])[0], true);
  return take_along(c.b, x, axis, repeated_places(c, c.broadcast_to(c["repeats"].tensor(), {x.shape()[axis]})), false);
}

Value reversed(Builder& b, Value x, int64_t axis) { return b.slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1); }

Value rot90(Call& c) {
  Value x = c.self();
  const Ints dims = c.integers("dims");
  if (dims.size() != 2 || x.rank() < 2 || c.axis(dims[0], x.rank()) == c.axis(dims[1], x.rank())) {
    bad_input("rot90: expected two different dimensions of ", c.hinted(x), ", got ", dims);
  }
  const int64_t second = c.axis(dims[1], x.rank());
  Ints order = axis_range(0, x.rank());
  std::swap(order[c.axis(dims[0], x.rank())], order[second]);
  for (int64_t turns = c.integer("k") & 3; turns > 0; --turns) x = c.b.permute(reversed(c.b, x, second), order);
  return x;
}

Value flip(Call& c) {
  Value x = c.self();
  for (const int64_t dim : x.rank() > 0 ? c.integers("dims") : Ints{}) {
    x = reversed(c.b, x, c.axis(dim, x.rank()));
  }
  return x;
}

Value roll(Call& c) {
  const Shape shifts = c["shifts"].numbers();
  Ints dims = c.integers("dims");
  if (!dims.empty()) c.require_rank(c.self(), 1, 64, "the tensor");
  Value x = flat_unless(c, !dims.empty());
  if (dims.empty()) dims = {0};
  if (dims.size() != shifts.size()) bad_input("roll: expected a shift for each dimension");
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t axis = c.axis(dims[i], x.rank());
    const Expr size = x.shape()[axis];
    const Expr shift = mod(shifts[i], maximum(size, 1));
    x = c.b.concat({c.b.slice(x, axis, size - shift, shift), c.b.slice(x, axis, 0, size - shift)}, axis);
  }
  return c.b.reshape(x, c.self().shape());
}

int64_t shuffle_factor(Call& c) {
  c.require_rank(c.self(), 3, 64, "the input");
  const int64_t factor = c.integer(c.at(1));
  if (factor < 1) bad_input(c.name(), ": expected a positive factor, got ", factor);
  return factor;
}

Value pixel_shuffle(Call& c) {
  const Value x = c.self();
  const int64_t factor = shuffle_factor(c);
  const Shape lead = part(x.shape(), 0, x.rank() - 3);
  const Shape image = tail(x.shape(), x.rank() - 3);
  const Expr channels = floor_div(image[0], factor * factor);
  c.require(equal(channels * factor * factor, image[0]), "{} channels are no multiple of the factor's square",
            {image[0]});
  const Value split = c.b.reshape(x, {element_count(lead), channels, factor, factor, image[1], image[2]});
  return c.b.reshape(c.b.permute(split, {0, 1, 4, 2, 5, 3}),
                     joined(lead, {channels, image[1] * factor, image[2] * factor}));
}

Value pixel_unshuffle(Call& c) {
  const Value x = c.self();
  const int64_t factor = shuffle_factor(c);
  const Shape lead = part(x.shape(), 0, x.rank() - 3);
  const Shape image = tail(x.shape(), x.rank() - 3);
  const Shape size{floor_div(image[1], factor), floor_div(image[2], factor)};
  c.require(both(equal(size[0] * factor, image[1]), equal(size[1] * factor, image[2])),
            "an image of {} x {} is no multiple of the factor", tail(image, 1));
  const Value split = c.b.reshape(x, {element_count(lead), image[0], size[0], factor, size[1], factor});
  return c.b.reshape(c.b.permute(split, {0, 1, 3, 5, 2, 4}),
                     joined(lead, {image[0] * factor * factor, size[0], size[1]}));
}

Value channel_shuffle(Call& c) {
  const Value x = c.self();
  c.require_rank(x, 3, 64, "the input");
  const int64_t groups = c.integer("groups");
  if (groups < 1) bad_input(c.name(), ": expected at least one group");
  c.require(equal(mod(x.shape()[1], groups), 0), "{} groups do not divide {} channels", {groups, x.shape()[1]});
  const Value split =
      c.b.reshape(x, joined({x.shape()[0], groups, floor_div(x.shape()[1], groups)}, tail(x.shape(), 2)));
  return c.b.reshape(c.b.move_axis(split, 2, 1), x.shape());
}

}  // namespace

void add_joining_rules(Rules& rules) {
  rules.add({"cat"}, cat);
  rules.add({"stack"}, stack);
  rules.add({"repeat"}, repeat);
  rules.add({"repeat_interleave"}, repeat_interleave);
  rules.add({"flip"}, flip);
  rules.add({"roll"}, roll);
  rules.add({"rot90"}, rot90, Aliasing::strided);
  rules.add({"pixel_shuffle"}, pixel_shuffle);
  rules.add({"pixel_unshuffle"}, pixel_unshuffle);
  rules.add({"channel_shuffle"}, channel_shuffle);
}

}  // namespace boxwright::import
