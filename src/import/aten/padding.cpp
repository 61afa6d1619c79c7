#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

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
    // A negative amount crops before the rest wraps.
    const Expr first = -minimum(before, 0);
    const Expr kept = size - first + minimum(after, 0);
    c.require(less(0, kept), "cannot crop a dimension of size {} by {} and {}", {size, before, after});
    index = (Term(c.b, index) - first) % kept + first;
  }
  return take_along(c.b, x, axis, index, false);
}

Value pad(Call& c, const std::string& mode) {
  Value x = c.self();
  const Shape amounts = c.at(1).numbers();
  const int64_t padded = std::ssize(amounts) / 2;
  if (amounts.size() % 2 != 0 || padded > x.rank())
    bad_input("pad: ", amounts.size(), " amounts do not suit ", c.hinted(x));
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (int64_t i = 0; i < padded; ++i) {
    before[x.rank() - 1 - i] = amounts[2 * i];
    after[x.rank() - 1 - i] = amounts[2 * i + 1];
  }
  if (mode == "constant") return pad_with(c, x, before, after, c.has("value") ? c["value"].number() : 0);
  if (mode != "reflect" && mode != "replicate" && mode != "circular") bad_input("pad: unknown mode '", mode, "'");
  if (mode != "circular" && padded < x.rank()) {
    c.require(less(0, x.shape()[x.rank() - padded - 1]), "cannot pad a tensor that has no channels");
  }
  for (int64_t axis = x.rank() - padded; axis < x.rank(); ++axis) {
    x = pad_from_inside(c, x, axis, before[axis], after[axis], mode);
  }
  return x;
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
  return call.b.add(Op::overwrite, {call.b.full(shape, fill, x.dtype()), x}, ops::Overwrite{starts, Ints(x.rank(), 1)});
}

void add_padding_rules(Rules& rules) {
  const auto in_mode = [](const char* mode) { return [=](Call& c) { return pad(c, mode); }; };
  rules.add({"pad"}, [](Call& c) { return pad(c, c["mode"].text()); });
  rules.add({"constant_pad_nd"}, in_mode("constant"));
  rules.add({"reflection_pad1d", "reflection_pad2d", "reflection_pad3d"}, in_mode("reflect"));
  rules.add({"replication_pad1d", "replication_pad2d", "replication_pad3d"}, in_mode("replicate"));
}

}  // namespace boxwright::import
