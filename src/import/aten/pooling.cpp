// Pooling over one, two or three axes. Float32 images have kernels; the rest is gathers and reductions.
#include <algorithm>
#include <cmath>

#include "import/aten/gradients.h"
#include "import/aten/windows.h"
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

struct Pooling {
  Shape from;
  Shape size;
  std::vector<Window> windows;  // None if they adapt to the sizes.
};

Shape spatial_sizes(Call& c) {
  const int64_t spatial = spatial_rank(c);
  c.require_rank(c.self(), spatial + 1, spatial + 2, "the input");
  return tail(c.self().shape(), c.self().rank() - spatial);
}

Pooling pooling_of(Call& c) {
  Pooling p{.from = spatial_sizes(c)};
  const bool adaptive = c.has("output_size");
  if (adaptive) {
    p.size = sizes_for_axes(c, "output_size", spatial_rank(c));
  } else {
    p.windows = windows_of(c, spatial_rank(c));
    c.require(less(0, c.self().shape()[c.self().rank() - spatial_rank(c) - 1]), "expected at least one channel");
  }
  for (size_t i = 0; i < p.windows.size(); ++i) {
    const Window& w = p.windows[i];
    if (w.padding > w.kernel / 2) bad_input(c.name(), ": invalid window: kernel ", w.kernel, ", padding ", w.padding);
    const Expr room = p.from[i] + 2 * w.padding - w.reach();
    // In ceil mode, the last window must still start inside the image.
    const Expr last = c.flag("ceil_mode") ? minimum(room + (w.stride - 1), p.from[i] + (w.padding - 1)) : room;
    p.size.push_back(floor_div(last, w.stride) + 1);
  }
  for (size_t i = 0; i < p.size.size(); ++i) {
    c.require(both(less(0, p.from[i]), less_equal(adaptive ? 0 : 1, p.size[i])),
              "a side of {} would become {}, but no size may be below 1", {p.from[i], p.size[i]});
  }
  return p;
}

std::vector<Taps> taps_of(Builder& b, const Pooling& p) {
  std::vector<Taps> taps;
  for (size_t i = 0; i < p.size.size(); ++i) {
    if (!p.windows.empty()) {
      taps.push_back(sliding_taps(b, p.from[i], p.size[i], p.windows[i]));
      continue;
    }
    const Expr parts = maximum(p.size[i], 1);
    const Shape shape{p.size[i], minimum(floor_div(p.from[i] - 1, parts) + 2, p.from[i])};
    const Term scaled_start = index_along(b, 0, shape) * p.from[i];
    const Term position = scaled_start.floor_div(parts) + index_along(b, 1, shape);
    taps.push_back({position, position * parts < scaled_start + p.from[i]});
  }
  return taps;
}

bool has_kernel(Call& c) { return spatial_rank(c) < 3 && computes_in_float32(c.self().dtype()); }

/// One axis is pooled as an image one pixel high.
ops::ExprPair plane_size(const Pooling& p) { return {p.size.size() == 1 ? 1 : p.size[0], p.size.back()}; }

ops::PoolWindow plane_window(const Pooling& p) {
  const std::vector<Window> windows{p.windows.size() == 1 ? Window{} : p.windows[0], p.windows.back()};
  return {each_of_two(windows, &Window::kernel), each_of_two(windows, &Window::stride),
          each_of_two(windows, &Window::padding), each_of_two(windows, &Window::dilation)};
}

Value with_kernel(Call& c, Op op, const Attributes& attributes) {
  if (spatial_rank(c) == 2) return on_images(c, op, c.self(), attributes);
  const int64_t row = c.self().rank() - 1;
  return c.b.select(on_images(c, op, c.b.unsqueeze(c.self(), row), attributes), row, 0);
}

Value reduce_each_axis(Builder& b, Op op, Value x, const std::vector<Taps>& taps, const Expr& neutral) {
  const int64_t lead = x.rank() - std::ssize(taps);
  for (int64_t axis = lead; axis < x.rank(); ++axis) {
    x = b.add(op, {gather_taps(b, x, axis, taps[axis - lead], neutral)}, ops::Reduce{{axis + 1}});
  }
  return x;
}

Expr lowest_of(DType dtype) {
  if (is_float(dtype)) return Expr::real(-HUGE_VAL);
  return dtype <= DType::u8 ? 0 : int64_t{-1} << (8 * byte_size(dtype) - 1);
}

Value maxima(Call& c, const Pooling& p) {
  const Value x = c.self();
  if (!p.windows.empty() && has_kernel(c))
    return with_kernel(c, Op::max_pool, ops::MaxPool{plane_size(p), plane_window(p)});
  if (p.windows.empty() && element_count(p.size) == 1) {
    return reduce_keeping(c.b, Op::reduce_max, x, axis_range(x.rank() - std::ssize(p.size), x.rank()));
  }
  return reduce_each_axis(c.b, Op::reduce_max, x, taps_of(c.b, p), lowest_of(x.dtype()));
}

/// The place of each maximum in its image: the first of equal elements, but the last NaN.
Value places_of(Call& c, const Pooling& p, Value peaks) {
  const std::vector<Taps> taps = taps_of(c.b, p);
  const Term windows(c.b, gather_windows(c.b, c.self(), taps, lowest_of(peaks.dtype())));
  const Ints axes = tap_axes(windows, std::ssize(taps));
  for (const int64_t axis : axes) peaks = c.b.unsqueeze(peaks, axis);

  const Expr nowhere = element_count(p.from);
  const Value places = gather_windows(c.b, c.b.reshape(c.b.iota(nowhere), p.from), taps, nowhere);
  const Term place(c.b, c.b.expand(places, windows.shape()));
  const Term rank =
      windows.is_nan().choose(~place, windows.equals(c.b.expand(peaks, windows.shape())).choose(place, nowhere));
  const Term best(c.b, c.b.add(Op::reduce_min, {rank}, ops::Reduce{axes}));
  return (best < 0).choose(~best, best);
}

/// A reduction would share its gradient among equal elements, where pooling gives it to the one at `places`.
Value sent_to_places(Call& c, const Pooling& p, Value peaks, Value places) {
  const Expr planes = element_count(part(peaks.shape(), 0, peaks.rank() - std::ssize(p.size)));
  const Shape rows{planes, element_count(p.size)};
  const Value x = c.b.reshape(c.self(), {planes, element_count(p.from)});
  return c.b.reshape(sent_to_index(c, c.b.reshape(peaks, rows), x, 1, c.b.reshape(places, rows)), peaks.shape());
}

Values max_pool_with_indices(Call& c) {
  const Pooling p = pooling_of(c);
  const Value peaks = maxima(c, p);
  const Value places = places_of(c, p, peaks);
  const bool by_kernel = !p.windows.empty() && has_kernel(c);
  return {c.differentiable() && !by_kernel ? sent_to_places(c, p, peaks, places) : peaks, places};
}

Value max_pool(Call& c) { return c.differentiable() ? max_pool_with_indices(c)[0] : maxima(c, pooling_of(c)); }

Value averages(Call& c, const Pooling& p) {
  const std::vector<Taps> taps = taps_of(c.b, p);
  const Term sums(c.b, reduce_each_axis(c.b, Op::reduce_sum, c.self(), taps, 0));
  Term divisor = sums.like(c.has("divisor_override") ? c.integer("divisor_override") : 1);
  for (size_t i = 0; i < taps.size() && !c.has("divisor_override"); ++i) {
    const Term counted =
        c.flag("count_include_pad") ? taps[i].position < p.from[i] + p.windows[i].padding : taps[i].inside;
    const Value count = c.b.add(Op::reduce_sum, {counted.to(sums.dtype())}, ops::Reduce{{1}});
    divisor = divisor * c.b.along(count, c.self().rank() - taps.size() + i, sums.shape());
  }
  return Term::combine(is_float(sums.dtype()) ? Op::div : Op::trunc_div, sums, divisor);
}

Value avg_pool(Call& c) {
  const Pooling p = pooling_of(c);
  const auto divisor = c.has("divisor_override") ? std::optional(c.integer("divisor_override")) : std::nullopt;
  if (divisor == 0) bad_input(c.name(), ": the divisor must not be zero");
  if (!has_kernel(c)) return averages(c, p);
  if (p.windows.empty()) return with_kernel(c, Op::adaptive_avg_pool, ops::AdaptiveAvgPool{plane_size(p)});
  return with_kernel(c, Op::avg_pool,
                     ops::AvgPool{plane_size(p), plane_window(p), c.flag("count_include_pad"), divisor});
}

Value max_unpool(Call& c) {
  const Shape from = spatial_sizes(c);
  const Shape lead = part(c.self().shape(), 0, c.self().rank() - std::ssize(from));
  const Shape size = c.checked_shape(c["output_size"]);
  if (size.size() != from.size()) bad_input(c.name(), ": expected ", from.size(), " values for output_size");
  for (const char* name : {"stride", "padding"}) {
    if (c.has(name) && (c.integers(name).size() != from.size() || std::ranges::min(c.integers("stride")) < 1)) {
      bad_input(c.name(), ": invalid ", name, " ", c.integers(name));
    }
  }
  const Value places = c.with_shape(c["indices"].tensor(), c.self().shape(), "the indices");
  if (places.dtype() != DType::i64) bad_input(c.name(), ": expected indices of int64, got ", places.dtype());

  const Shape rows{element_count(lead), element_count(from)};
  const Values operands{c.b.full({rows[0], element_count(size)}, 0, c.self().dtype()), c.b.reshape(c.self(), rows),
                        index_along(c.b, 0, rows), c.b.reshape(places, rows)};
  return c.b.reshape(c.b.add(Op::scatter, operands), joined(lead, size));
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  rules.add({"max_pool1d", "max_pool2d", "max_pool3d"}, max_pool);
  rules.add({"max_pool1d_with_indices", "max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool1d",
             "adaptive_max_pool2d", "adaptive_max_pool3d"},
            max_pool_with_indices);
  rules.add({"avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d",
             "adaptive_avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"},
            avg_pool);
  rules.add({"max_unpool2d", "max_unpool3d"}, max_unpool);
}

}  // namespace boxwright::import
