#include "cpu/loop_vm/fold.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <limits>

#include "cpu/loop_vm/registers.h"
#include "cpu/simd/dispatch.h"
#include "loops/scalar_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/loop_vm/fold.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

using vm::FoldShape;
using vm::Totals;

template <Op kOp, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<std::conditional_t<std::same_as<T, vm::Bool>, bool, T>>;
  if (kOp == Op::reduce_sum) return 0;
  if (kOp == Op::reduce_prod) return 1;
  if (kOp == Op::reduce_max) return Limits::has_infinity ? -T{Limits::infinity()} : Limits::min();
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

/// Sum, product, max or min of T.
template <Op kOp, class T>
struct ValueFold {
  using Total = std::conditional_t<std::same_as<T, float> && kOp == Op::reduce_sum, double, T>;

  static Total combine(Total a, Total b) {
    if constexpr (kOp == Op::reduce_sum)
      return scalar::plus(a, b);
    else if constexpr (kOp == Op::reduce_prod)
      return scalar::times(a, b);
    else if constexpr (kOp == Op::reduce_max)
      return scalar::larger(a, b);
    else
      return scalar::smaller(a, b);
  }

  template <class Value>
  static void combine_each(Total* HWY_RESTRICT totals, const Value* HWY_RESTRICT values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) totals[i] = combine(totals[i], values[i]);
  }

  /// Independent lanes let a long run vectorise.
  static Total fold_run(const T* values, int64_t count) {
    constexpr int64_t kWays = 32;
    Total total = identity<kOp, Total>();
    int64_t i = 0;
    if (count >= 2 * kWays) {
      std::array<Total, kWays> lanes;
      lanes.fill(total);
      for (; i + kWays <= count; i += kWays) combine_each(lanes.data(), values + i, kWays);
      combine_each(lanes.data(), lanes.data() + kWays / 2, kWays / 2);
      combine_each(lanes.data(), lanes.data() + kWays / 4, kWays / 4);
      for (int64_t lane = 0; lane < kWays / 4; ++lane) total = combine(total, lanes[lane]);
    }
    for (; i < count; ++i) total = combine(total, values[i]);
    return total;
  }

  /// Takes kStack rows as one, so that a few columns still fill vectors. Returns how many rows it has folded.
  static int64_t fold_narrow(Total* totals, const T* values, int64_t rows, int64_t columns) {
    constexpr int64_t kStack = 8;
    if (columns >= kStack || rows < 4 * kStack) return 0;
    std::array<Total, kStack * kStack> lanes;
    lanes.fill(identity<kOp, Total>());
    int64_t row = 0;
    for (; row + kStack <= rows; row += kStack) combine_each(lanes.data(), values + row * columns, kStack * columns);
    for (int64_t layer = 0; layer < kStack; ++layer) combine_each(totals, lanes.data() + layer * columns, columns);
    return row;
  }

  static void start(Totals totals, int64_t count) {
    std::fill_n(static_cast<Total*>(totals.values), count, identity<kOp, Total>());
  }

  static void add(Totals totals, const void* tile, FoldShape shape) {
    auto* total = static_cast<Total*>(totals.values);
    const auto* values = static_cast<const T*>(tile);
    for (int64_t group = 0; group < shape.groups; ++group) {
      if (shape.columns == 1) {
        *total = combine(*total, fold_run(values, shape.rows));
      } else {
        for (int64_t row = fold_narrow(total, values, shape.rows, shape.columns); row < shape.rows; ++row) {
          combine_each(total, values + row * shape.columns, shape.columns);
        }
      }
      total += shape.columns;
      values += shape.rows * shape.columns;
    }
  }

  static void merge(Totals totals, Totals later, int64_t count) {
    combine_each(static_cast<Total*>(totals.values), static_cast<const Total*>(later.values), count);
  }

  template <class Stored>
  static void finish(Totals totals, void* output, int64_t first, int64_t count) {
    const auto* values = static_cast<const Total*>(totals.values);
    for (int64_t i = 0; i < count; ++i) static_cast<Stored*>(output)[first + i] = static_cast<Stored>(values[i]);
  }
};

/// The position of the first max or min of T.
template <Op kOp, class T>
struct PositionFold {
  static void offer(T& best, int64_t& best_position, T value, int64_t position) {
    bool wins = kOp == Op::reduce_max ? value > best : value < best;
    if constexpr (std::floating_point<T>) wins = wins || (std::isnan(value) && !std::isnan(best));
    best = wins ? value : best;
    best_position = wins ? position : best_position;
  }

  static void start(Totals totals, int64_t count) {
    ValueFold<kOp, T>::start(totals, count);
    std::fill_n(totals.positions, count, 0);
  }

  static void add(Totals totals, const void* tile, FoldShape shape) {
    for (int64_t group = 0, output = 0; group < shape.groups; ++group) {
      const T* values = static_cast<const T*>(tile) + group * shape.rows * shape.columns;
      for (int64_t column = 0; column < shape.columns; ++column, ++output) {
        T best = static_cast<T*>(totals.values)[output];
        int64_t position = totals.positions[output];
        for (int64_t row = 0; row < shape.rows; ++row) {
          offer(best, position, values[row * shape.columns + column], shape.first_row + row);
        }
        static_cast<T*>(totals.values)[output] = best;
        totals.positions[output] = position;
      }
    }
  }

  static void merge(Totals totals, Totals later, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      offer(static_cast<T*>(totals.values)[i], totals.positions[i], static_cast<T*>(later.values)[i],
            later.positions[i]);
    }
  }

  template <class Stored>
  static void finish(Totals totals, void* output, int64_t first, int64_t count) {
    std::copy_n(totals.positions, count, static_cast<int64_t*>(output) + first);
  }
};

template <class Kernels, class Stored>
vm::Fold table() {
  return {&Kernels::start, &Kernels::add, &Kernels::merge, &Kernels::template finish<Stored>};
}

template <class Stored, class Held>
vm::Fold fold_on(Op op) {
  switch (op) {
    case Op::reduce_sum:
      return table<ValueFold<Op::reduce_sum, Held>, Stored>();
    case Op::reduce_prod:
      return table<ValueFold<Op::reduce_prod, Held>, Stored>();
    case Op::reduce_max:
      return table<ValueFold<Op::reduce_max, Held>, Stored>();
    case Op::reduce_min:
      return table<ValueFold<Op::reduce_min, Held>, Stored>();
    case Op::reduce_argmax:
      return table<PositionFold<Op::reduce_max, Held>, int64_t>();
    case Op::reduce_argmin:
      return table<PositionFold<Op::reduce_min, Held>, int64_t>();
    default:
      fail(ErrorKind::internal, "loop: op ", static_cast<int>(op), " is not a reduction");
  }
}

vm::Fold find_fold(Op op, DType type) {
  return vm::with_types(type, [&](auto stored, auto held) { return fold_on<decltype(stored), decltype(held)>(op); });
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu::vm {

Fold fold_of(Op op, DType type) { return BOXWRIGHT_DISPATCH(find_fold)(op, type); }

}  // namespace boxwright::cpu::vm
#endif
