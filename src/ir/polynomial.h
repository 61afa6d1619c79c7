#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace boxwright {

/// An integer expression opened up for arithmetic. Its variables are whatever is not a constant, sum or product.
class Polynomial {
 public:
  using Monomial = std::vector<Expr>;  // Sorted factors; none for the constant term.

  /// By degree, then by factors. Multiplication keeps this order, which long division needs.
  struct Order {
    bool operator()(const Monomial& a, const Monomial& b) const {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    }
  };

  Polynomial() = default;
  explicit Polynomial(const Expr& e);

  void add(const Monomial& monomial, int64_t coefficient);
  void add(const Polynomial& other, int64_t scale = 1);
  Polynomial times(const Polynomial& other) const;

  /// The quotient, if dividing leaves nothing.
  std::optional<Polynomial> divided_by(const Polynomial& divisor) const;

  const std::map<Monomial, int64_t, Order>& terms() const { return terms_; }
  Expr to_expr() const;

 private:
  std::map<Monomial, int64_t, Order> terms_;  // No coefficient is zero.
};

}  // namespace boxwright
