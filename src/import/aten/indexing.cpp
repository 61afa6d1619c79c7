// Reading and writing through index tensors and masks. The primitives index leading axes, so rules permute around them.
#include <algorithm>

#include "import/aten/gradients.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

bool is_mask(Value index) { return index.dtype() == DType::boolean || index.dtype() == DType::u8; }

/// For each axis of `mask`, the coordinates of its true elements.
Values true_coordinates(Call& c, Value mask) {
  Value rest = c.true_positions(mask);
  Values coordinates(mask.rank());
  for (int64_t axis = mask.rank() - 1; axis > 0; --axis) {
    coordinates[axis] = c.with_number(Op::remainder, rest, mask.shape()[axis]);
    rest = c.with_number(Op::floor_div, rest, mask.shape()[axis]);
  }
  if (mask.rank() > 0) coordinates[0] = rest;
  return coordinates;
}

/// x[...] with tensors among the indices, in the primitives' terms.
struct Selection {
  Ints order;      // Brings the indexed axes to the front.
  Values indices;  // Of one shape.
  Shape shape;     // Of the gathered elements, with the indices' axes in front.
  Ints placement;  // Moves those axes to where PyTorch puts them.
};

Selection select_by(Call& c, Value x, const Argument::List& items) {
  Selection s;
  int64_t axis = 0;
  for (const Argument& item : items) {
    const bool mask = item.is_tensor() && is_mask(item.tensor());
    const int64_t used = mask ? item.tensor().rank() : 1;
    if (axis + used > x.rank()) bad_input(c.name(), ": too many indices for ", c.hinted(x));
    if (used == 0) unsupported(c.name(), ": a mask without dimensions is not supported");
    if (mask) {
      for (int64_t i = 0; i < used; ++i) {
        const Shape sizes{item.tensor().shape()[i], x.shape()[axis + i]};
        c.require(equal(sizes[0], sizes[1]), "a mask of size {} does not fit a dimension of size {}", sizes);
      }
      s.indices = joined(s.indices, true_coordinates(c, item.tensor()));
    } else if (item.is_tensor()) {
      s.indices.push_back(as_index(c, item.tensor()));
    }
    if (item.is_tensor()) s.order = joined(s.order, axis_range(axis, axis + used));
    axis += used;
  }
  if (s.indices.empty()) unsupported(c.name(), ": expected a tensor among the indices");
  s.indices = c.broadcast(s.indices);

  // Neighbouring indexed axes are replaced where they stand; scattered ones go first.
  const int64_t count = std::ssize(s.order);
  const int64_t skipped = s.order.back() - s.order.front() + 1 == count ? s.order.front() : 0;
  for (const int64_t other : axis_range(0, x.rank())) {
    if (std::ranges::count(s.order, other) == 0) s.order.push_back(other);
  }
  const int64_t rank = s.indices[0].rank();
  s.shape = joined(s.indices[0].shape(), tail(permuted(x.shape(), s.order), count));
  s.placement = joined(joined(axis_range(rank, rank + skipped), axis_range(0, rank)),
                       axis_range(rank + skipped, std::ssize(s.shape)));
  return s;
}

Value gather_selection(Call& c, Value x, const Argument::List& items) {
  const Selection s = select_by(c, x, items);
  const Value gathered =
      c.b.add(Op::gather, joined({c.b.permute(x, s.order)}, s.indices), ops::Gather{.from_end = true});
  return c.b.permute(gathered, s.placement);
}

Value scatter_selection(Call& c, Value x, const Argument::List& items, Value values, bool accumulate, bool from_end) {
  const Selection s = select_by(c, x, items);
  values = c.broadcast_to(c.b.cast(values, x.dtype()), permuted(s.shape, s.placement));
  const Values operands{c.b.permute(x, s.order), c.b.permute(values, inverse_order(s.placement))};
  const Value result = c.b.add(Op::scatter, joined(operands, s.indices), ops::Scatter{from_end, accumulate});
  return c.b.permute(result, inverse_order(s.order));
}

Value choose(Call& c, Value condition, const Argument& then, const Argument& otherwise, DType dtype) {
  if (!is_mask(condition)) bad_input(c.name(), ": expected a bool condition, got ", condition.dtype());
  return c.b.add(Op::where, c.broadcast({c.b.cast(condition, DType::boolean), c.value_of(then, dtype),
                                         c.value_of(otherwise, dtype)}));
}

Value index_put(Call& c) {
  const Value x = c.self();
  const Argument::List items = c["indices"].list();
  const Value values = c["values"].tensor();
  // x[mask] = number needs no count.
  if (items.size() == 1 && items[0].is_tensor() && is_mask(items[0].tensor()) && values.rank() == 0 &&
      items[0].tensor().shape() == x.shape() && !c.flag("accumulate")) {
    return choose(c, items[0].tensor(), {values}, {x}, x.dtype());
  }
  return scatter_selection(c, x, items, values, c.flag("accumulate"), true);
}

Value index_line(Call& c) {
  c.require_rank(c["index"].tensor(), 0, 1, "the index");
  return as_index(c, with_an_axis(c.b, c["index"].tensor()));
}

/// index_add, index_copy and index_fill.
Value write_lines(Call& c) {
  const Value x = with_an_axis(c.b, c.self());
  const int64_t axis = c.axis("dim", x.rank());
  Argument::List items(axis);
  items.push_back({index_line(c)});
  Value values = c.stored(c.at(3), x.dtype());
  if (c.has("source")) {
    c.require_one_dtype({x, c["source"].tensor()});
    Shape shape = x.shape();
    shape[axis] = items.back().tensor().shape()[0];
    values = c.with_shape(with_an_axis(c.b, values), shape, "the source");
  } else {
    c.require_rank(values, 0, 0, "the value");
  }
  if (c.has("alpha") && c["alpha"].number() != 1) values = c.with_number(Op::mul, values, c["alpha"].number());
  const bool fills = c.name() == "index_fill";
  Value result = scatter_selection(c, x, items, values, c.name() == "index_add", fills);
  if (fills && c.differentiable()) {
    // A line that is named twice counts once in the value's gradient.
    const Value unmarked = c.b.full({x.shape()[axis]}, 0, DType::boolean);
    const Value marked = scatter_selection(c, unmarked, {items.back()}, c.b.scalar(1, DType::boolean), false, true);
    result = c.detached(result, choose(c, c.b.along(marked, axis, x.shape()), {values}, {x}, x.dtype()));
  }
  return c.b.reshape(result, c.self().shape());
}

Value embedding(Call& c) {
  c.require_rank(c.self(), 2, 2, "the weight");
  const Term index(c.b, as_index(c, c["indices"].tensor()));

  Term rows(c.b, c.b.add(Op::gather, {c.self(), index}));
  if (!c.differentiable()) return rows;
  if (c.flag("sparse")) unsupported(c.name(), ": sparse gradients are not compiled");

  const auto for_each_feature = [&](Value x) { return c.b.expand(c.b.unsqueeze(x, x.rank()), rows.shape()); };
  if (c.flag("scale_grad_by_freq")) {
    const Value unused = c.b.full({c.self().shape()[0]}, 0, DType::i64);
    const Value counts = c.b.add(Op::scatter, {unused, index.like(1), index}, ops::Scatter{.accumulate = true});
    const Value uses = c.b.cast(c.b.add(Op::gather, {counts, index}), rows.dtype());
    rows = rows.like(c.detached(rows, rows / for_each_feature(uses)));
  }
  return c["padding_idx"].number() == -1 ? rows
                                         : gated(c, rows, for_each_feature(~index.equals(c["padding_idx"].number())));
}

Value bool_mask(Call& c) {
  const Value mask = c["mask"].tensor();
  if (mask.dtype() != DType::boolean) bad_input(c.name(), ": expected a bool mask, got ", mask.dtype());
  return mask;
}

Value masked_fill(Call& c) {
  if (c["value"].is_tensor()) c.require_rank(c["value"].tensor(), 0, 0, "the value");
  return choose(c, bool_mask(c), {c.stored(c["value"], c.self().dtype())}, c.at(0), c.self().dtype());
}

Value masked_scatter(Call& c) {
  c.require_one_dtype({c.self(), c["source"].tensor()});
  const Values v = c.broadcast({c.self(), bool_mask(c)});
  const Value places = c.true_positions(v[1]);
  const Value source = flattened(c.b, c["source"].tensor());
  const Shape sizes{places.shape()[0], source.shape()[0]};
  c.require(less_equal(sizes[0], sizes[1]), "the mask picks {} elements, but the source has {}", sizes);
  const Value result =
      scatter_selection(c, flattened(c.b, v[0]), {{places}}, c.b.slice(source, 0, 0, sizes[0]), false, false);
  return c.b.reshape(result, v[0].shape());
}

Value nonzero(Call& c) {
  Values columns = true_coordinates(c, c.self());
  if (columns.empty()) return c.b.full({c.true_positions(c.self()).shape()[0], 0}, 0, DType::i64);
  for (Value& column : columns) column = c.b.unsqueeze(column, 1);
  return c.b.concat(columns, 1);
}

Values where(Call& c) {
  if (c.at(1).is_none()) return true_coordinates(c, with_an_axis(c.b, c.self()));
  return {choose(c, c.self(), c.at(1), c.at(2), c.common_dtype({c.at(1), c.at(2)}))};
}

}  // namespace

Value as_index(Call& call, Value index) {
  if (index.dtype() != DType::i64 && index.dtype() != DType::i32) {
    bad_input(call.name(), ": expected indices of int64 or int32, got ", index.dtype());
  }
  return call.b.cast(index, DType::i64);
}

Value take_along(Builder& b, Value x, int64_t axis, Value index, bool from_end) {
  return b.move_axis(b.add(Op::gather, {b.move_axis(x, axis, 0), index}, ops::Gather{from_end}), 0, axis);
}

void add_indexing_rules(Rules& rules) {
  rules.add(
      {"index", "_unsafe_index"}, [](Call& c) { return gather_selection(c, c.self(), c["indices"].list()); },
      Aliasing::strided);
  rules.add({"index_put", "_index_put_impl", "_unsafe_index_put"}, index_put);
  rules.add({"index_select"}, [](Call& c) {
    const Value lines =
        take_along(c.b, with_an_axis(c.b, c.self()), c.axis("dim", c.self().rank()), index_line(c), false);
    return c.self().rank() > 0 ? lines : c.b.reshape(c.with_size(lines, 0, 1, "indices"), {});
  });
  rules.add({"index_add", "index_copy", "index_fill"}, write_lines);
  rules.add({"embedding"}, embedding);
  rules.add({"take"}, [](Call& c) {
    return c.b.add(Op::gather, {flattened(c.b, c.self()), as_index(c, c["index"].tensor())},
                   ops::Gather{.from_end = true});
  });
  rules.add({"masked_scatter"}, masked_scatter);
  rules.add({"nonzero", "argwhere"}, nonzero, Aliasing::strided);
  rules.add({"where", "nonzero_numpy"}, where);
  rules.add({"masked_fill"}, masked_fill);
  rules.add({"masked_select"}, [](Call& c) {
    const Values v = c.broadcast({with_an_axis(c.b, c.self()), bool_mask(c)});
    return gather_selection(c, v[0], {{v[1]}});
  });
}

}  // namespace boxwright::import
