#include <algorithm>
#include <limits>

#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

/// The size that -1 stands for. Sizes on both sides cancel first, so an empty axis does not make it 0 / 0.
Expr inferred_size(Call& c, Shape from, const Shape& others) {
  Shape divisors;
  for (const Expr& size : others) {
    if (const auto same = std::ranges::find(from, size); same != from.end()) {
      from.erase(same);
    } else {
      divisors.push_back(size);
    }
  }
  const Expr divisor = element_count(divisors);
  if (divisor == 0) bad_input(c.name(), ": the size -1 could be anything, as another size is 0");
  return floor_div(element_count(from), divisor);
}

/// `wanted` with -1 filled in, checked to hold as many elements as `from`.
Shape resolve_shape(Call& c, const Shape& from, Shape wanted) {
  const auto unknown = std::ranges::find(wanted, Expr(-1));
  Shape others = wanted;
  if (unknown != wanted.end()) others.erase(others.begin() + (unknown - wanted.begin()));
  // Only a constant -1 is inferred.
  for (const Expr& size : others) c.require(less_equal(0, size), "invalid shape, with a size of {}", {size});
  if (unknown != wanted.end()) *unknown = inferred_size(c, from, others);
  const Expr count = element_count(from);
  c.require(equal(count, element_count(wanted)), "a tensor of {} elements does not fit a shape of {}",
            {count, element_count(wanted)});
  return wanted;
}

Value reshape(Call& c) {
  const Shape wanted = c.at(1).is_tensor() ? c.at(1).tensor().shape() : c.at(1).numbers();
  return c.b.reshape(c.self(), resolve_shape(c, c.self().shape(), wanted));
}

Value replace_axes(Call& c, int64_t begin, int64_t end, const Shape& sizes) {
  const Shape& shape = c.self().shape();
  return c.b.reshape(c.self(), joined(joined(part(shape, 0, begin), sizes), tail(shape, end)));
}

Value flatten(Call& c) {
  const Value x = c.self();
  const int64_t begin = c.axis("start_dim", x.rank());
  const int64_t end = std::min(c.axis("end_dim", x.rank()) + 1, x.rank());
  if (x.rank() > 0 && begin >= end) bad_input("flatten: start_dim comes after end_dim");
  return replace_axes(c, begin, end, {element_count(part(x.shape(), begin, end))});
}

int64_t existing_axis(Call& c) {
  c.require_rank(c.self(), 1, 64, "the tensor");
  return c.has("dim") ? c.axis("dim", c.self().rank()) : 0;
}

Value unflatten(Call& c) {
  const int64_t axis = existing_axis(c);
  return replace_axes(c, axis, axis + 1, resolve_shape(c, {c.self().shape()[axis]}, c["sizes"].numbers()));
}

Value squeeze(Call& c) {
  const Value x = c.self();
  Ints axes = c.has("dim") ? c.integers("dim") : axis_range(0, x.rank());
  for (int64_t& axis : axes) axis = c.axis(axis, x.rank());
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0 || !c.sizes.decide(equal(x.shape()[axis], 1))) {
      shape.push_back(x.shape()[axis]);
    }
  }
  return c.b.reshape(x, shape);
}

Value permute(Call& c) {
  Ints order = c.integers("dims");
  for (int64_t& axis : order) axis = c.axis(axis, c.self().rank());
  if (!std::ranges::is_permutation(order, axis_range(0, c.self().rank()))) {
    bad_input("permute: ", order, " is not an order of the dimensions of ", c.hinted(c.self()));
  }
  return c.b.permute(c.self(), order);
}

Value swap_axes(Call& c, int64_t first, int64_t second) {
  const int64_t rank = c.self().rank();
  Ints order = axis_range(0, rank);
  if (rank > 0) std::swap(order[c.axis(first, rank)], order[c.axis(second, rank)]);
  return c.b.permute(c.self(), order);
}

Value expand(Call& c) {
  const Value x = c.self();
  Shape shape = c.at(1).is_tensor() ? c.at(1).tensor().shape() : c.at(1).numbers();
  const int64_t lead = std::ssize(shape) - x.rank();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == -1 && axis >= lead) shape[axis] = x.shape()[axis - lead];
    c.require(less_equal(0, shape[axis]), "a size cannot be negative, got {}", {shape[axis]});
  }
  return c.broadcast_to(x, shape);
}

Expr wrapped(const Expr& index, const Expr& size) { return select(less(index, 0), index + size, index); }

constexpr int64_t kBeyondAnySize = std::numeric_limits<int64_t>::max() / 4;

/// Python's rule for one end of a slice.
Expr slice_end(const Argument& end, const Expr& size, const Expr& otherwise) {
  if (end.is_none()) return otherwise;
  if (end.number().as_int() > kBeyondAnySize) return size;
  if (end.number().as_int().value_or(0) < -kBeyondAnySize) return 0;
  const Expr negative = less(end.number(), 0);
  return select(negative, maximum(end.number() + size, 0), minimum(end.number(), size));
}

/// The distance between a slice's ends. Where both are fixed to one side of the axis, the formula shows the most that
/// it can be, which is how x[:, 1:2] and x[:, -1:] are known to broadcast.
Expr slice_span(const Sizes& sizes, const Argument& start, const Argument& end, const Expr& size) {
  const int64_t first = start.is_none() ? 0 : start.number().as_int().value_or(kBeyondAnySize);
  const int64_t last = end.is_none() ? kBeyondAnySize : end.number().as_int().value_or(kBeyondAnySize);
  const auto at_most = [&](const Expr& room, int64_t most) {
    return sizes.known(less(most - 1, room)) ? most : minimum(maximum(room, 0), most);
  };
  if (0 <= first && first <= last && last < kBeyondAnySize) return at_most(size - first, last - first);
  if (-kBeyondAnySize < first && first < 0) {
    if (end.is_none() || end.number().as_int() > kBeyondAnySize) return at_most(size, -first);
    if (first <= last && last < 0) return at_most(size + last, last - first);
  }
  return maximum(slice_end(end, size, size) - slice_end(start, size, 0), 0);
}

Value slice(Call& c) {
  const int64_t axis = existing_axis(c);
  const int64_t step = c.integer("step");
  if (step <= 0) bad_input("slice: the step must be positive, got ", step);
  const Expr& size = c.self().shape()[axis];
  const Expr count = floor_div(slice_span(c.sizes, c["start"], c["end"], size) + (step - 1), step);
  return c.b.slice(c.self(), axis, slice_end(c["start"], size, 0), count, step);
}

Value select_index(Call& c) {
  const int64_t axis = existing_axis(c);
  const Expr& index = c["index"].number();
  const Expr& size = c.self().shape()[axis];
  c.require(both(less_equal(-size, index), less(index, size)), "index {} is out of range for a dimension of size {}",
            {index, size});
  return c.b.select(c.self(), axis, wrapped(index, size));
}

Value narrow(Call& c) {
  const int64_t axis = existing_axis(c);
  const Expr& size = c.self().shape()[axis];
  if (c["start"].is_tensor()) unsupported("narrow: a start given as a tensor is not supported; pass its item()");
  const Expr start = wrapped(c["start"].number(), size);
  const Expr length = c.checked_shape(c["length"])[0];
  c.require(both(less_equal(0, start), less_equal(start + length, size)), "{} elements from {} do not fit in {}",
            {length, start, size});
  return c.b.slice(c.self(), axis, start, length);
}

Values split_at(Call& c, int64_t axis, const Shape& lengths) {
  Expr total = 0;
  for (const Expr& length : lengths) total = total + length;
  const Expr& size = c.self().shape()[axis];
  c.require(equal(total, size), "the sizes add up to {}, but the dimension has {}", {total, size});
  Values pieces;
  Expr start = 0;
  for (const Expr& length : lengths) {
    pieces.push_back(c.b.slice(c.self(), axis, start, length));
    start = start + length;
  }
  return pieces;
}

/// The number of pieces is part of the graph, so it is specialised; their sizes are not.
Values split_evenly(Call& c, int64_t axis, const Expr& length, int64_t pieces_if_empty) {
  const Expr& size = c.self().shape()[axis];
  const Expr count = select(equal(size, 0), pieces_if_empty, floor_div(size + length - 1, maximum(length, 1)));
  Shape lengths(c.integer({count}), length);
  if (lengths.empty()) bad_input(c.name(), ": pieces of size 0 cannot cover the dimension");
  lengths.back() = size - length * (std::ssize(lengths) - 1);
  return split_at(c, axis, lengths);
}

Values split(Call& c) {
  const Shape lengths = c.checked_shape(c.at(1));
  return c.at(1).is_list() ? split_at(c, existing_axis(c), lengths) : split_evenly(c, existing_axis(c), lengths[0], 1);
}

Values chunk(Call& c) {
  const int64_t axis = existing_axis(c);
  const int64_t chunks = c.integer("chunks");
  if (chunks <= 0) bad_input("chunk: expected a positive number of chunks, got ", chunks);
  if (chunks == 1) return {c.self()};
  return split_evenly(c, axis, floor_div(c.self().shape()[axis] + (chunks - 1), chunks), chunks);
}

Values unbind(Call& c) {
  const int64_t axis = existing_axis(c);
  Values pieces(c.integer({c.self().shape()[axis]}));
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = c.b.select(c.self(), axis, i);
  return pieces;
}

Values meshgrid(Call& c) {
  Values lines = c.at(0).tensors();
  const bool swapped = c.has("indexing") && c["indexing"].text() == "xy" && lines.size() > 1;
  if (swapped) std::swap(lines[0], lines[1]);
  Shape shape;
  for (Value& line : lines) {
    c.require_rank(line, 0, 1, "each tensor");
    line = c.b.reshape(line, {shape.emplace_back(element_count(line.shape()))});
  }
  for (int64_t axis = 0; axis < std::ssize(lines); ++axis) lines[axis] = c.b.along(lines[axis], axis, shape);
  if (swapped) std::swap(lines[0], lines[1]);
  return lines;
}

/// A copy with "src" in the place of the view that `take` gives.
Value written_into(Call& c, Value (*take)(Call&)) {
  const Value view = take(c);
  const Value patch = c.with_shape(c.b.cast(c["src"].tensor(), view.dtype()), view.shape(), "the source");
  const int64_t axis = existing_axis(c);
  const Expr& size = c.self().shape()[axis];
  Shape starts(c.self().rank(), 0);
  Ints steps(c.self().rank(), 1);
  starts[axis] = c.has("index") ? wrapped(c["index"].number(), size) : slice_end(c["start"], size, 0);
  if (c.has("step")) steps[axis] = c.integer("step");
  return c.b.add(Op::overwrite, {c.self(), c.has("index") ? c.b.unsqueeze(patch, axis) : patch},
                 ops::Overwrite{starts, steps});
}

}  // namespace

Value with_an_axis(Builder& b, Value x) { return x.rank() > 0 ? x : b.unsqueeze(x, 0); }
Value flattened(Builder& b, Value x) { return b.reshape(x, {element_count(x.shape())}); }

void add_view_rules(Rules& rules) {
  const auto view = [&](std::initializer_list<const char*> names, auto build) {
    rules.add(names, build, Aliasing::view);
  };
  const auto same = [](Call& c) { return c.self(); };
  view({"alias", "lift_fresh"}, same);
  view({"detach"}, [](Call& c) { return c.detached(c.self()); });
  view({"view", "view_as", "_unsafe_view"}, reshape);
  view({"unflatten"}, unflatten);
  view({"squeeze"}, squeeze);
  view({"unsqueeze"}, [](Call& c) { return c.b.unsqueeze(c.self(), c.axis("dim", c.self().rank() + 1)); });
  view({"permute"}, permute);
  view({"transpose"}, [](Call& c) { return swap_axes(c, c.integer("dim0"), c.integer("dim1")); });
  view({"t"}, [](Call& c) {
    c.require_rank(c.self(), 0, 2, "the tensor");
    return swap_axes(c, 0, -1);
  });
  view({"expand", "expand_as"}, expand);
  view({"broadcast_tensors"}, [](Call& c) { return c.broadcast(c.at(0).tensors()); });
  view({"meshgrid"}, meshgrid);
  view({"slice"}, slice);
  view({"select"}, select_index);
  view({"narrow"}, narrow);
  view({"split", "split_with_sizes", "unsafe_split"}, split);
  view({"chunk", "unsafe_chunk"}, chunk);
  view({"unbind"}, unbind);
  for (const std::string name : {"alias", "expand", "narrow", "permute", "select", "slice", "split", "split_with_sizes",
                                 "squeeze", "t", "transpose", "unbind", "unsqueeze", "view"}) {
    rules.by_name[name + "_copy"] = {rules.by_name.at(name).build};
  }
  rules.add({"slice_scatter"}, [](Call& c) { return written_into(c, slice); });
  rules.add({"select_scatter"}, [](Call& c) { return written_into(c, select_index); });

  rules.add({"reshape", "reshape_as"}, reshape, Aliasing::reshape);
  rules.add({"flatten"}, flatten, Aliasing::reshape);
  rules.add(
      {"ravel"}, [](Call& c) { return flattened(c.b, c.self()); }, Aliasing::reshape);
  rules.add({"contiguous"}, same, Aliasing::reshape);
}

}  // namespace boxwright::import
