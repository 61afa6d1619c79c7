// Windows along one axis, as gathers. They serve the ranks and dtypes that have no kernel, and every size is symbolic.
#pragma once

#include <limits>
#include <vector>

#include "import/call.h"

namespace boxwright::import {

/// Of a window, so that its reach cannot overflow.
constexpr int64_t kLargestSetting = std::numeric_limits<int32_t>::max();

struct Window {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  int64_t reach() const { return dilation * (kernel - 1) + 1; }
  /// How many fit in `size` elements, when padded.
  Expr count(const Expr& size) const { return floor_div(size + 2 * padding - reach(), stride) + 1; }
};

/// What each output reads along an axis. Both are [outputs, taps].
struct Taps {
  Term position;
  Term inside;  // Whether the tap counts.
};

/// The number of spatial axes that the op's name gives, as in "avg_pool3d".
int64_t spatial_rank(const Call& c);
/// The argument `name` as a size for each of `count` axes, of which one may stand for all.
Shape sizes_for_axes(Call& c, std::string_view name, int64_t count);
/// From "kernel_size", "stride", "padding" and "dilation".
std::vector<Window> windows_of(Call& c, int64_t count);
/// One setting of the windows for the height and the width.
ops::Pair each_of_two(const std::vector<Window>& windows, int64_t Window::*setting);

Taps sliding_taps(Builder& b, const Expr& size, const Expr& outputs, const Window& window);
/// The inputs whose windows cover each output, as in a transposed convolution.
Taps covering_taps(Builder& b, const Expr& size, const Expr& outputs, const Window& window);

/// `x` with `axis` replaced by the two of `position`. A position past an end reads that end.
Value gather_taps(Builder& b, Value x, int64_t axis, const Term& position);
/// The same, with `fill` for the taps that do not count.
Value gather_taps(Builder& b, Value x, int64_t axis, const Taps& taps, const Expr& fill);
/// The same for each of the last axes of `x`.
Value gather_windows(Builder& b, Value x, const std::vector<Taps>& taps, const Expr& fill);
/// The axes of taps in a result of `gather_windows` for `count` axes.
Ints tap_axes(Value windows, int64_t count);

/// `table` laid over the axes of `shape` from `axis` on, and repeated over the others.
Term laid_over(Builder& b, Value table, int64_t axis, const Shape& shape);

/// Runs a kernel for images on `x`, which is [channels, height, width] with or without a batch.
Value on_images(Call& c, Op op, Value x, const Attributes& attributes);

}  // namespace boxwright::import
