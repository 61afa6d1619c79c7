// How an address moves as the flattened iteration space is walked in row-major order.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace boxwright::cpu::vm {

struct Axis {
  int64_t extent = 1;
  int64_t stride = 0;
};

/// Elements [begin, begin + count) of the flattened iteration space.
struct Range {
  int64_t begin = 0;
  int64_t count = 0;
};

/// Each address merges axes on its own, so a dense operand is one long run however its neighbours are laid out.
struct Walk {
  int64_t offset = 0;
  std::span<const Axis> axes;  // Innermost first, and at least two.

  /// The offset of one element.
  int64_t at(int64_t element) const {
    int64_t start = offset;
    for (const Axis axis : axes) {
      if (element < axis.extent) return start + element * axis.stride;
      start += element % axis.extent * axis.stride;
      element /= axis.extent;
    }
    return start;
  }

  /// The offset at which `range` starts, if its elements are adjacent in memory.
  std::optional<int64_t> dense_start(Range range) const {
    const Axis inner = axes[0];
    if (inner.stride != 1 || range.count > inner.extent) return std::nullopt;
    if (range.begin + range.count <= inner.extent) return offset + range.begin;
    if (range.begin % inner.extent + range.count > inner.extent) return std::nullopt;
    return at(range.begin);
  }

  /// Calls action(i, offset) for the i-th element of `range`, in order.
  template <class Action>
  void visit(Range range, Action action) const {
    if (axes[0].stride != 1 || range.begin + range.count > axes[0].extent) return visit_blocks(range, action);
    for (int64_t i = 0, start = offset + range.begin; i < range.count; ++i) action(i, start + i);
  }

 private:
  static constexpr int kMaxAxes = 64;  // Axes of extent 1 are dropped, and the element count fits in 63 bits.

  /// Not inlined, so that a short dense row does not pay for its set-up.
  template <class Action>
  __attribute__((noinline)) void visit_blocks(Range range, Action action) const {
    std::array<int64_t, kMaxAxes> position;
    position[0] = position[1] = 0;
    int64_t start = offset;
    for (int64_t d = 0, rest = range.begin; d < std::ssize(axes); ++d) {
      position[d] = rest % axes[d].extent;
      rest /= axes[d].extent;
      start += position[d] * axes[d].stride;
    }
    for (int64_t done = 0;;) {
      const int64_t left = range.count - done;
      const Axis columns{std::min(left, axes[0].extent - position[0]), axes[0].stride};
      Axis rows{columns.extent == axes[0].extent ? axes[1].extent - position[1] : 1, axes[1].stride};
      if (rows.extent * columns.extent > left) rows.extent = left / columns.extent;
      visit_block(done, start, rows, columns, action);
      done += rows.extent * columns.extent;
      if (done == range.count) return;

      start += rows.extent * rows.stride - position[0] * columns.stride;
      position[0] = 0;
      position[1] += rows.extent;
      for (size_t d = 1; position[d] == axes[d].extent; ++d) {
        start += axes[d + 1].stride - axes[d].extent * axes[d].stride;
        position[d] = 0;
        ++position[d + 1];
      }
    }
  }

  /// Constants for the common cases let the compiler unroll short rows and vectorise long ones.
  template <class Action>
  static void visit_block(int64_t first, int64_t start, Axis rows, Axis columns, Action action) {
    const auto nest = [&](int64_t width, int64_t stride) __attribute__((always_inline)) {
      for (int64_t r = 0; r < rows.extent; ++r) {
        for (int64_t c = 0; c < width; ++c) action(first + r * width + c, start + r * rows.stride + c * stride);
      }
    };
    if (columns.extent == 2) return nest(2, columns.stride);
    if (columns.extent == 3) return nest(3, columns.stride);
    if (columns.extent == 4) return nest(4, columns.stride);
    if (columns.stride == 0) return nest(columns.extent, 0);
    if (columns.stride == 1) return nest(columns.extent, 1);
    nest(columns.extent, columns.stride);
  }
};

}  // namespace boxwright::cpu::vm
