// Ops that rearrange whole tensors: joining, repeating, padding and flipping.
#include <algorithm>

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
  std::erase_if(pieces, [&](Value x) { return x.rank() == 1 && rank > 1 && c.sizes.decide(equal(x.shape()[0], 0)); });
  return join(c, pieces, c.axis("dim", rank));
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

Value flat_unless(Call& c, bool keep) {
  return keep ? c.self() : c.b.reshape(c.self(), {element_count(c.self().shape())});
}

Value repeat_interleave(Call& c) {
  if (c["repeats"].is_tensor()) unsupported("repeat_interleave: repeats given as a tensor are not supported");
  const Value x = flat_unless(c, c.has("dim") && c.self().rank() > 0);
  return repeat_axis(c.b, x, c.has("dim") ? c.axis("dim", x.rank()) : 0, c.checked_shape(c["repeats"])[0], true);
}

Value flip(Call& c) {
  Value x = c.self();
  for (const int64_t dim : x.rank() > 0 ? c.integers("dims") : Ints{}) {
    const int64_t axis = c.axis(dim, x.rank());
    x = c.b.slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1);
  }
  return x;
}

Value roll(Call& c) {
  const Shape shifts = c["shifts"].numbers();
  Ints dims = c.integers("dims");
  Value x = flat_unless(c, !dims.empty() && c.self().rank() > 0);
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

/// Pads one axis with elements of its own.
Value pad_from_inside(Call& c, Value x, int64_t axis, const Expr& before, const Expr& after, const std::string& mode) {
  const Expr size = x.shape()[axis];
  const Expr most = mode == "reflect" ? size - 1 : size;
  if (mode != "replicate") {
    c.require(less_equal(maximum(before, after), most), "cannot pad a dimension of size {} by {} and {}",
              {size, before, after});
  }
  c.require(both(less(0, size), less(0, size + before + after)), "cannot pad an empty dimension, or leave one empty");
  Value index = c.with_number(Op::sub, c.b.iota(size + before + after), before);
  if (mode == "replicate") {
    index = c.with_number(Op::minimum, c.with_number(Op::maximum, index, 0), size - 1);
  } else if (mode == "reflect") {
    const Value to_end = c.b.add(Op::abs, {c.with_number(Op::sub, c.b.add(Op::abs, {index}), size - 1)});
    index = c.b.add(Op::sub, {c.b.full_like(index, size - 1), to_end});
  } else {
    if (!c.sizes.presume(less_equal(0, minimum(before, after)))) unsupported("pad: negative circular padding");
    index = c.with_number(Op::remainder, index, size);
  }
  return take_along(c.b, x, axis, index, false);
}

Value pad(Call& c) {
  Value x = c.self();
  const Shape amounts = c["pad"].numbers();
  const int64_t padded = std::ssize(amounts) / 2;
  if (amounts.size() % 2 != 0 || padded > x.rank())
    bad_input("pad: ", amounts.size(), " amounts do not suit ", c.hinted(x));
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (int64_t i = 0; i < padded; ++i) {
    before[x.rank() - 1 - i] = amounts[2 * i];
    after[x.rank() - 1 - i] = amounts[2 * i + 1];
  }
  const std::string mode = c.has("mode") ? c["mode"].text() : "constant";
  if (mode == "constant") return pad_with(c, x, before, after, c.has("value") ? c["value"].number() : 0);
  if (mode != "reflect" && mode != "replicate" && mode != "circular") bad_input("pad: unknown mode '", mode, "'");
  for (int64_t axis = x.rank() - padded; axis < x.rank(); ++axis) {
    x = pad_from_inside(c, x, axis, before[axis], after[axis], mode);
  }
  return x;
}

Value pixel_shuffle(Call& c) {
  const Value x = c.self();
  c.require_rank(x, 3, 64, "the input");
  const int64_t factor = c.integer("upscale_factor");
  const Shape lead = part(x.shape(), 0, x.rank() - 3);
  const Shape image = tail(x.shape(), x.rank() - 3);
  const Expr channels = floor_div(image[0], factor * factor);
  c.require(equal(channels * factor * factor, image[0]), "{} channels are no multiple of the factor's square",
            {image[0]});
  const Value split = c.b.reshape(x, {element_count(lead), channels, factor, factor, image[1], image[2]});
  return c.b.reshape(c.b.permute(split, {0, 1, 4, 2, 5, 3}),
                     joined(lead, {channels, image[1] * factor, image[2] * factor}));
}

}  // namespace

Value pad_with(Call& call, Value x, const Shape& before, const Shape& after, const Expr& fill) {
  Shape shape = x.shape();
  Shape starts(x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    // A negative amount crops.
    const Expr kept = shape[axis] + minimum(before[axis], 0) + minimum(after[axis], 0);
    call.require(less_equal(0, kept), "cannot pad a dimension of size {} by {} and {}",
                 {shape[axis], before[axis], after[axis]});
    x = call.b.slice(x, axis, -minimum(before[axis], 0), kept);
    starts[axis] = maximum(before[axis], 0);
    shape[axis] = shape[axis] + before[axis] + after[axis];
  }
  return call.b.add(Op::overwrite, {call.b.full(shape, fill, x.dtype()), x},
                    {{"starts", starts}, {"steps", Ints(x.rank(), 1)}});
}

void add_joining_rules(Rules& rules) {
  rules.add({"cat"}, cat);
  rules.add({"stack"}, stack);
  rules.add({"repeat"}, repeat);
  rules.add({"repeat_interleave"}, repeat_interleave);
  rules.add({"flip"}, flip);
  rules.add({"roll"}, roll);
  rules.add({"pad", "constant_pad_nd"}, pad);
  rules.add({"pixel_shuffle"}, pixel_shuffle);
}

}  // namespace boxwright::import
