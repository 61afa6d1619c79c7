// Ops that take a tensor apart into windows or diagonals, and those that put such parts back.
#include <algorithm>

#include "import/aten/windows.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Value unfold(Call& c) {
  const Value x = with_an_axis(c.b, c.self());
  const int64_t axis = c.axis("dimension", x.rank());
  const Window window{.kernel = c.integer("size"), .stride = c.integer("step")};
  if (window.kernel < 0 || window.stride < 1) bad_input(c.name(), ": invalid size or step");
  const Expr& size = x.shape()[axis];
  c.require(less_equal(window.kernel, size), "a window of {} does not fit in {} elements", {window.kernel, size});
  const Value windows = gather_taps(c.b, x, axis, sliding_taps(c.b, size, window.count(size), window).position);
  return c.self().rank() == 0 ? c.b.select(windows, 0, 0) : c.b.move_axis(windows, axis + 1, x.rank());
}

std::vector<Taps> block_taps(Call& c, const Shape& image) {
  const std::vector<Window> windows = windows_of(c, 2);
  std::vector<Taps> taps;
  for (size_t i = 0; i < 2; ++i) {
    const Expr blocks = windows[i].count(image[i]);
    c.require(less(0, minimum(image[i], blocks)), "a side of {} is too small for a kernel of {}",
              {image[i], windows[i].kernel});
    taps.push_back(sliding_taps(c.b, image[i], blocks, windows[i]));
  }
  return taps;
}

Value im2col(Call& c) {
  c.require_rank(c.self(), 3, 4, "the input");
  const bool batched = c.self().rank() == 4;
  const Value x = batched ? c.self() : c.b.unsqueeze(c.self(), 0);
  const Value blocks = c.b.permute(gather_windows(c.b, x, block_taps(c, tail(x.shape(), 2)), 0), {0, 1, 3, 5, 2, 4});
  const Shape& s = blocks.shape();
  return c.b.reshape(blocks, tail(Shape{s[0], s[1] * s[2] * s[3], s[4] * s[5]}, batched ? 0 : 1));
}

Value col2im(Call& c) {
  c.require_rank(c.self(), 2, 3, "the input");
  const bool batched = c.self().rank() == 3;
  Value x = batched ? c.self() : c.b.unsqueeze(c.self(), 0);
  const Shape image = sizes_for_axes(c, "output_size", 2);
  const std::vector<Taps> taps = block_taps(c, image);
  const Shape grid = joined(taps[0].position.shape(), taps[1].position.shape());
  const Expr area = grid[1] * grid[3];
  c.require(equal(mod(x.shape()[1], area), 0), "{} rows are no multiple of the kernel's {}", {x.shape()[1], area});
  x = c.with_size(x, 2, grid[0] * grid[2], "blocks");

  // What falls on the padding goes to a spare row or column.
  const Shape planes{x.shape()[0], floor_div(x.shape()[1], area)};
  x = c.b.permute(c.b.reshape(x, joined(planes, {grid[1], grid[3], grid[0], grid[2]})), {4, 2, 5, 3, 0, 1});
  const auto place = [&](int i) {
    return laid_over(c.b, taps[i].inside.choose(taps[i].position, image[i]), 2 * i, grid);
  };
  const Value zeros = c.b.full(joined({image[0] + 1, image[1] + 1}, planes), 0, x.dtype());
  Value y = c.b.add(Op::scatter, {zeros, x, place(0), place(1)}, ops::Scatter{.accumulate = true});
  y = c.b.permute(c.b.slice(c.b.slice(y, 0, 0, image[0]), 1, 0, image[1]), {2, 3, 0, 1});
  return batched ? y : c.b.select(y, 0, 0);
}

/// Brings "dim1" and "dim2" to the front.
Ints matrix_first(Call& c, int64_t rank) {
  Ints order{c.axis("dim1", rank), c.axis("dim2", rank)};
  if (order[0] == order[1]) bad_input(c.name(), ": dim1 and dim2 must differ");
  for (const int64_t axis : axis_range(0, rank)) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  return order;
}

/// The rows and columns of a diagonal of the first two axes.
Values diagonal_of(Call& c, const Shape& shape) {
  const Expr top = maximum(-c["offset"].number(), 0);
  const Expr left = maximum(c["offset"].number(), 0);
  const Term index(c.b, c.b.iota(maximum(minimum(shape[0] - top, shape[1] - left), 0)));
  return {index + top, index + left};
}

Value diagonal(Call& c) {
  const Value x = c.b.permute(c.self(), matrix_first(c, c.self().rank()));
  const Value line = c.b.add(Op::gather, joined({x}, diagonal_of(c, x.shape())));
  return c.b.move_axis(line, 0, line.rank() - 1);
}

/// `x` has the matrix's axes first, and `line` its elements last.
Value with_diagonal(Call& c, Value x, Value line) {
  const Values places = diagonal_of(c, x.shape());
  line = c.with_shape(c.b.cast(line, x.dtype()), joined(tail(x.shape(), 2), places[0].shape()), "the source");
  const Value result = c.b.add(Op::scatter, joined({x, c.b.move_axis(line, line.rank() - 1, 0)}, places));
  return c.b.permute(result, inverse_order(matrix_first(c, x.rank())));
}

Value diag_embed(Call& c) {
  const Value line = c.self();
  c.require_rank(line, 1, 63, "the tensor");
  const Expr side = line.shape().back() + maximum(c["offset"].number(), -c["offset"].number());
  return with_diagonal(c, c.b.full(joined({side, side}, part(line.shape(), 0, line.rank() - 1)), 0, line.dtype()),
                       line);
}

/// The importer has made sure that the tensor's elements lie in order, from the place that the offset counts from.
Value as_strided(Call& c) {
  const Shape shape = c.checked_shape(c["size"]);
  const Shape strides = c.checked_shape(c["stride"]);
  if (shape.size() != strides.size()) bad_input("as_strided: expected a stride for each size");
  Expr last = c.has("storage_offset") ? c.checked_shape(c["storage_offset"])[0] : 0;
  Term place(c.b, c.b.full(shape, last, DType::i64));
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    place = place + index_along(c.b, axis, shape) * strides[axis];
    last = last + (shape[axis] - 1) * strides[axis];
  }
  const Value memory = flattened(c.b, c.self());
  if (!c.sizes.presume(either(equal(element_count(shape), 0), less(last, memory.shape()[0])))) {
    unsupported("as_strided: reading past the tensor's own elements is not supported");
  }
  return c.b.add(Op::gather, {memory, place});
}

}  // namespace

void add_patch_rules(Rules& rules) {
  rules.add({"unfold"}, unfold, Aliasing::window);
  rules.add({"diagonal"}, diagonal, Aliasing::window);
  rules.add({"as_strided"}, as_strided, Aliasing::memory);
  rules.add({"unfold_copy"}, unfold);
  rules.add({"diagonal_copy"}, diagonal);
  rules.add({"im2col"}, im2col);
  rules.add({"col2im"}, col2im);
  rules.add({"diag_embed"}, diag_embed);
  rules.add({"diagonal_scatter"}, [](Call& c) {
    return with_diagonal(c, c.b.permute(c.self(), matrix_first(c, c.self().rank())), c["src"].tensor());
  });
}

}  // namespace boxwright::import
