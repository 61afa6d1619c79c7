#include "passes/axes.h"

#include <algorithm>

#include "ir/ops.h"

namespace boxwright::passes {
namespace {

using StridedRuns = std::vector<StridedView::Run>;

/// The shortest starts of both lists of axes that hold equally many elements.
std::optional<AxisGroup> first_group(const Shape& from, const Shape& to, const AxisGroup& rest) {
  Expr before = 1;
  for (int64_t i = 0; i < std::ssize(rest.from); ++i) {
    before = before * from[rest.from[i]];
    Expr after = 1;
    for (int64_t j = 0; j < std::ssize(rest.to); ++j) {
      after = after * to[rest.to[j]];
      if (before == after) return AxisGroup{part(rest.from, 0, i + 1), part(rest.to, 0, j + 1)};
    }
  }
  return std::nullopt;
}

bool follow_each_other(const StridedRuns& runs) {
  const auto leave_a_gap = [](const auto& outer, const auto& inner) {
    return outer.stride != inner.size * inner.stride;
  };
  return std::ranges::adjacent_find(runs, leave_a_gap) == runs.end();
}

StridedRuns all_runs(const StridedView& view) {
  StridedRuns runs;
  for (const StridedRuns& axis : view.axes) runs = joined(runs, axis);
  return runs;
}

Shape sizes_of_runs(const StridedRuns& runs) {
  Shape sizes;
  for (const auto& run : runs) sizes.push_back(run.size);
  return sizes;
}

std::optional<StridedView> reshaped_view(const StridedView& view, const Shape& shape) {
  const StridedRuns runs = all_runs(view);
  const auto groups = regrouping(sizes_of_runs(runs), shape);
  if (!groups) return std::nullopt;
  StridedView result{view.base, view.offset, std::vector<StridedRuns>(shape.size())};
  for (const auto& [from, to] : *groups) {
    const StridedRuns merged = permuted(runs, from);
    if (follow_each_other(merged)) {
      const Shape strides = row_major_strides(permuted(shape, to));
      for (size_t i = 0; i < to.size(); ++i) result.axes[to[i]] = {{shape[to[i]], strides[i] * merged.back().stride}};
    } else if (to.size() == 1) {
      result.axes[to[0]] = merged;
    } else {
      return std::nullopt;
    }
  }
  return result;
}

std::optional<StridedView> sliced_view(StridedView view, const ops::Slice& slice) {
  StridedRuns& runs = view.axes[slice.axis];
  if (runs.size() != 1) return std::nullopt;
  view.offset = view.offset + slice.start * runs[0].stride;
  runs = slice.size == 1 ? StridedRuns{} : StridedRuns{{slice.size, runs[0].stride * slice.step}};
  return view;
}

}  // namespace

std::optional<std::vector<AxisGroup>> regrouping(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  for (AxisGroup rest{non_unit_axes(from), non_unit_axes(to)}; !rest.from.empty() || !rest.to.empty();) {
    const auto group = first_group(from, to, rest);
    if (!group) return std::nullopt;
    rest = {tail(rest.from, std::ssize(group->from)), tail(rest.to, std::ssize(group->to))};
    groups.push_back(*group);
  }
  return groups;
}

std::optional<int64_t> source_axis(Value view, int64_t axis) {
  if (view.is(Op::permute)) return view->as<ops::Permute>().order[axis];
  if (!view.is(Op::reshape) && !view.is(Op::expand)) return std::nullopt;
  const Shape& from = view->operands[0].shape();
  if (view.is(Op::expand)) return from[axis] == view.shape()[axis] ? std::optional(axis) : std::nullopt;
  for (const AxisGroup& group : regrouping(from, view.shape()).value_or(std::vector<AxisGroup>())) {
    if (group.from.size() == 1 && group.to == Ints{axis}) return group.from[0];
  }
  return std::nullopt;
}

std::optional<Value> thinned(Builder& b, Value x, int64_t axis) {
  Shape thin = x.shape();
  thin[axis] = 1;
  if (thin == x.shape()) return x;
  const auto inner = source_axis(x, axis);
  if (!inner) return x.is(Op::expand) ? std::optional(b.expand(x->operands[0], thin)) : std::nullopt;
  const auto source = thinned(b, x->operands[0], *inner);
  if (!source) return std::nullopt;
  if (x.is(Op::permute)) return b.permute(*source, x->as<ops::Permute>().order);
  return x.is(Op::expand) ? b.expand(*source, thin) : b.reshape(*source, thin);
}

StridedView strided_view(Value x) {
  std::optional<StridedView> view;
  if (x.is(Op::permute)) {
    view = strided_view(x->operands[0]);
    view->axes = permuted(view->axes, x->as<ops::Permute>().order);
  }
  if (x.is(Op::reshape)) view = reshaped_view(strided_view(x->operands[0]), x.shape());
  if (x.is(Op::slice)) view = sliced_view(strided_view(x->operands[0]), x->as<ops::Slice>());
  if (view) return *view;

  StridedView dense{x, 0, std::vector<StridedRuns>(x.rank())};
  const Shape strides = row_major_strides(x.shape());
  for (const int64_t axis : non_unit_axes(x.shape())) dense.axes[axis] = {{x.shape()[axis], strides[axis]}};
  return dense;
}

bool is_whole_and_in_order(const StridedView& view) {
  const StridedRuns runs = all_runs(view);
  return view.offset == 0 && element_count(sizes_of_runs(runs)) == element_count(view.base.shape()) &&
         follow_each_other(joined(runs, {{1, 1}}));
}

}  // namespace boxwright::passes
