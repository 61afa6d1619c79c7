#include "import/known_elements.h"

#include <algorithm>
#include <cstring>

#include "ir/ops.h"

namespace boxwright::import {
namespace {

constexpr int kMostVisits = 1000;
constexpr int64_t kLargestKnown = int64_t{1} << 31;  // A tensor's integers wrap where an expression's would fail.

int64_t flat_position(const Ints& index, const Ints& sizes) {
  int64_t position = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) position = position * sizes[axis] + index[axis];
  return position;
}

Ints index_at(int64_t position, const Ints& sizes) {
  Ints index(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0; position /= sizes[axis]) index[axis] = position % sizes[axis];
  return index;
}

std::optional<Expr> combined(Op op, const std::optional<Expr>& a, const std::optional<Expr>& b) {
  if (!a || !b) return std::nullopt;
  if (op == Op::floor_div && b->as_int().value_or(0) <= 0) return std::nullopt;
  const Expr result = op == Op::add         ? *a + *b
                      : op == Op::sub       ? *a - *b
                      : op == Op::mul       ? *a * *b
                      : op == Op::floor_div ? floor_div(*a, *b)
                      : op == Op::minimum   ? minimum(*a, *b)
                                            : maximum(*a, *b);
  const auto is_small = [](int64_t number) { return -kLargestKnown < number && number < kLargestKnown; };
  const bool has_small_numbers = std::ranges::all_of(result->coefficients, is_small) && is_small(result->number.i);
  return has_small_numbers ? std::optional(result) : std::nullopt;
}

class ElementReader {
 public:
  std::optional<Expr> read(Value x, Ints index) {
    if (++visits_ > kMostVisits || x.dtype() != DType::i64 || !is_static(x.shape())) return std::nullopt;
    const Values& operands = x->operands;
    if (!std::ranges::all_of(operands, [](Value each) { return is_static(each.shape()); })) return std::nullopt;
    switch (x->op) {
      case Op::scalar:
        return within_range(x->as<ops::Scalar>().value);
      case Op::iota:
        return index[0];
      case Op::constant: {
        int64_t element = 0;
        const int64_t position = flat_position(index, static_sizes(x.shape()));
        std::memcpy(&element, x->as<ops::Constant>().data.data() + position * sizeof element, sizeof element);
        return within_range(element);
      }
      case Op::add:
      case Op::sub:
      case Op::mul:
      case Op::floor_div:
      case Op::minimum:
      case Op::maximum:
        return combined(x->op, read(operands[0], index), read(operands[1], index));
      case Op::cumsum:
        return fold(Op::add, operands[0], index, x.rank() - 1, index.back() + 1);
      case Op::reduce_sum:
      case Op::reduce_prod:
        return reduced(x, index);
      default:
        return moved(x, std::move(index));
    }
  }

 private:
  static std::optional<Expr> within_range(const Expr& e) {
    const int64_t value = e.as_int().value_or(0);
    return -kLargestKnown < value && value < kLargestKnown ? std::optional(e) : std::nullopt;
  }

  /// Of the first `count` elements along `axis`.
  std::optional<Expr> fold(Op op, Value x, Ints index, int64_t axis, int64_t count) {
    std::optional<Expr> total = op == Op::mul ? 1 : 0;
    for (index[axis] = 0; total && index[axis] < count; ++index[axis]) total = combined(op, total, read(x, index));
    return total;
  }

  std::optional<Expr> reduced(Value x, Ints index) {
    const Ints& axes = x->as<ops::Reduce>().axes;
    if (axes.size() != 1) return std::nullopt;
    index.insert(index.begin() + axes[0], 0);
    const Value source = x->operands[0];
    return fold(x.is(Op::reduce_sum) ? Op::add : Op::mul, source, index, axes[0],
                static_sizes(source.shape())[axes[0]]);
  }

  std::optional<Expr> moved(Value x, Ints index) {
    if (x->operands.empty()) return std::nullopt;
    const Value source = x->operands[0];
    const Ints sizes = static_sizes(source.shape());
    if (x.is(Op::reshape)) return read(source, index_at(flat_position(index, static_sizes(x.shape())), sizes));
    if (x.is(Op::permute)) return read(source, permuted(index, inverse_order(x->as<ops::Permute>().order)));
    if (x.is(Op::expand)) {
      for (size_t axis = 0; axis < sizes.size(); ++axis) index[axis] %= sizes[axis];
      return read(source, index);
    }
    if (const auto* slice = x->attributes.find<ops::Slice>(); slice && slice->start.is_constant()) {
      index[slice->axis] = slice->start.as_int().value() + index[slice->axis] * slice->step;
      return read(source, index);
    }
    if (const auto* concat = x->attributes.find<ops::Concat>()) {
      for (const Value piece : x->operands) {
        const int64_t size = static_sizes(piece.shape())[concat->axis];
        if (index[concat->axis] < size) return read(piece, index);
        index[concat->axis] -= size;
      }
    }
    return x.is(Op::overwrite) ? overwritten(x, index) : std::nullopt;
  }

  std::optional<Expr> overwritten(Value x, const Ints& index) {
    const auto& place = x->as<ops::Overwrite>();
    if (!is_static(place.starts) || !place.is_unbroken()) return std::nullopt;
    const Ints sizes = static_sizes(x->operands[1].shape());
    Ints inner = static_sizes(place.starts);
    for (size_t axis = 0; axis < inner.size(); ++axis) {
      inner[axis] = index[axis] - inner[axis];
      if (inner[axis] < 0 || inner[axis] >= sizes[axis]) return read(x->operands[0], index);
    }
    return read(x->operands[1], inner);
  }

  int visits_ = 0;
};

}  // namespace

std::optional<Expr> known_element(Value x) { return ElementReader().read(x, Ints(x.rank(), 0)); }

}  // namespace boxwright::import
