// Pointwise arithmetic in the usual notation, for rules whose formulas would be unreadable as nested calls.
#pragma once

#include <concepts>

#include "ir/builder.h"

namespace boxwright {

/// A value whose operators add nodes to its graph. Nothing broadcasts or promotes: the other operand is a value of the
/// same type, or a number, which takes that type.
class Term {
  template <class A, class B>
  static constexpr bool kEither = std::same_as<A, Term> || std::same_as<B, Term>;

 public:
  Term(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  operator Value() const { return value_; }
  const Shape& shape() const { return value_.shape(); }
  DType dtype() const { return value_.dtype(); }

  Term apply(Op op) const { return {*builder_, builder_->add(op, {value_})}; }
  Term to(DType dtype) const { return {*builder_, builder_->cast(value_, dtype)}; }
  Term abs() const { return apply(Op::abs); }
  Term sqrt() const { return apply(Op::sqrt); }
  Term is_nan() const { return combine(Op::ne, *this, *this); }
  Term operator-() const { return apply(Op::neg); }
  Term operator~() const { return apply(Op::bit_not); }

  template <class Operand>
  Term like(const Operand& operand) const {
    if constexpr (std::convertible_to<Operand, Value>) {
      return {*builder_, operand};
    } else if constexpr (std::floating_point<Operand>) {
      return like(Expr::real(operand));
    } else {
      return {*builder_, builder_->full_like(value_, operand)};
    }
  }

  template <class A, class B>
  requires kEither<A, B>
  static Term combine(Op op, const A& a, const B& b) {
    const Term model = first_term(a, b);
    return model.like(model.builder_->add(op, {model.like(a), model.like(b)}));
  }

  /// where(this, then, otherwise)
  template <class A, class B>
  requires kEither<A, B> Term choose(const A& then, const B& otherwise)
  const {
    const Term model = first_term(then, otherwise);
    return like(builder_->add(Op::where, {value_, model.like(then), model.like(otherwise)}));
  }

  Term equals(const auto& other) const { return combine(Op::eq, *this, other); }
  Term at_least(const auto& low) const { return combine(Op::maximum, *this, low); }
  Term at_most(const auto& high) const { return combine(Op::minimum, *this, high); }
  Term floor_div(const auto& divisor) const { return combine(Op::floor_div, *this, divisor); }

  friend Term operator+(const auto& a, const auto& b) { return combine(Op::add, a, b); }
  friend Term operator-(const auto& a, const auto& b) { return combine(Op::sub, a, b); }
  friend Term operator*(const auto& a, const auto& b) { return combine(Op::mul, a, b); }
  friend Term operator/(const auto& a, const auto& b) { return combine(Op::div, a, b); }
  friend Term operator%(const auto& a, const auto& b) { return combine(Op::remainder, a, b); }
  friend Term operator&(const auto& a, const auto& b) { return combine(Op::bit_and, a, b); }
  friend Term operator|(const auto& a, const auto& b) { return combine(Op::bit_or, a, b); }
  friend Term operator<(const auto& a, const auto& b) { return combine(Op::lt, a, b); }
  friend Term operator<=(const auto& a, const auto& b) { return combine(Op::le, a, b); }

 private:
  template <class A, class B>
  static Term first_term(const A& a, const B& b) {
    if constexpr (std::same_as<A, Term>) {
      return a;
    } else {
      return b;
    }
  }

  Builder* builder_;
  Value value_;
};

/// Each element's own index along `axis` of `shape`.
inline Term index_along(Builder& b, int64_t axis, const Shape& shape) {
  return {b, b.along(b.iota(shape[axis]), axis, shape)};
}

}  // namespace boxwright
