// The IoU of rotated boxes (centre x, centre y, width, height, degrees anticlockwise), without clipping polygons.
//
// In the second box's own frame, clamping the first one's outline into it gives a closed curve around just their
// intersection. That area is the integral of x dy along the curve, which is a closed form for each edge.
#include <numbers>

#include "import/aten/detection.h"
#include "ir/error.h"
#include "ir/term.h"

namespace boxwright::import {
namespace {

struct Point {
  Term x;
  Term y;
};

Term within(const Term& x, const Term& limit) { return x.at_least(-limit).at_most(limit); }

/// The mean of within(x, limit) as x goes from `from` to `to`.
Term clamped_mean(const Term& from, const Term& to, const Term& limit) {
  const Term low = from.at_most(to);
  const Term high = from.at_least(to);
  const Term first = within(low, limit);
  const Term last = within(high, limit);
  const Term below = (high.at_most(-limit) - low).at_least(0);
  const Term above = (high - low.at_least(limit)).at_least(0);
  const Term length = below + above + (last - first);
  return length.equals(0).choose(first, ((above - below) * limit + (last - first) * (last + first) * 0.5) / length);
}

/// The integral of x dy along an edge that is clamped to within `corner` of the origin.
Term swept_area(const Point& from, const Point& to, const Point& corner) {
  const Term start = within(from.y, corner.y);
  const Term end = within(to.y, corner.y);
  const auto x_at = [&](const Term& y) { return from.x + (y - from.y) / (to.y - from.y) * (to.x - from.x); };
  return start.equals(end).choose(0, (end - start) * clamped_mean(x_at(start), x_at(end), corner.x));
}

/// The columns of a list of boxes, each laid along `axis` of `shape`.
struct Boxes {
  Boxes(Builder& b, Value boxes, int64_t axis, const Shape& shape) : b(b), boxes(boxes), axis(axis), shape(shape) {}

  Term column(int64_t index) const { return {b, b.select(boxes, 1, index)}; }
  Term spread(Value values) const { return {b, b.along(values, axis, shape)}; }
  Term operator[](int64_t index) const { return spread(column(index)); }
  Term of_angle(Op op) const { return spread((column(4) * (std::numbers::pi / 180)).apply(op)); }

  Builder& b;
  Value boxes;
  int64_t axis;
  Shape shape;
};

/// The area that each edge of each first box sweeps in each second box, as [4, first, second].
Term swept_areas(const Boxes& first, const Boxes& second) {
  const Term cos = second.of_angle(Op::cos);
  const Term sin = second.of_angle(Op::sin);
  const auto in_frame = [&](const Term& x, const Term& y) { return Point{x * cos - y * sin, x * sin + y * cos}; };
  const Point centre = in_frame(first[0] - second[0], first[1] - second[1]);
  const Point across = in_frame(first.of_angle(Op::cos), -first.of_angle(Op::sin));
  const auto corner = [&](const Term& number) {
    const Term u = ((number + 1) % 4 < 2).choose(first[2] * -0.5, first[2] * 0.5);
    const Term v = (number % 4 < 2).choose(first[3] * -0.5, first[3] * 0.5);
    return Point{centre.x + u * across.x - v * across.y, centre.y + u * across.y + v * across.x};
  };
  const Term edge = index_along(first.b, 0, first.shape);
  return swept_area(corner(edge), corner(edge + 1), {second[2].abs() * 0.5, second[3].abs() * 0.5});
}

Value rotated_iou(Call& c) {
  Values lists{widened(c, c.self()), widened(c, c.at(1).tensor())};
  for (Value& boxes : lists) {
    c.require_rank(boxes, 2, 2, "the boxes");
    if (!is_float(boxes.dtype())) bad_input(c.name(), ": expected floating-point boxes, got ", boxes.dtype());
    boxes = c.detached(c.b.cast(c.with_size(boxes, 1, 5, "columns in the boxes"), DType::f32));
  }
  const Shape pairs{lists[0].shape()[0], lists[1].shape()[0]};
  const Shape edges = joined({4}, pairs);
  const Term swept = swept_areas({c.b, lists[0], 1, edges}, {c.b, lists[1], 2, edges});
  const Term shared = Term(c.b, c.b.add(Op::reduce_sum, {swept}, ops::Reduce{{0}})).abs();

  const auto area_of = [&](int64_t axis) {
    const Boxes boxes(c.b, lists[axis], axis, pairs);
    return boxes[2] * boxes[3];
  };
  const Term first = area_of(0);
  const Term second = area_of(1);
  constexpr double kLeastArea = 1e-14;
  return (first.at_most(second) < kLeastArea).choose(0, shared / (first + second - shared)).at_most(1);
}

}  // namespace

void add_rotated_box_rules(Rules& rules) { rules.add({"box_iou_rotated"}, rotated_iou); }

}  // namespace boxwright::import
