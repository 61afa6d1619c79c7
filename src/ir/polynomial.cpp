#include "ir/polynomial.h"

#include <algorithm>
#include <iterator>

#include "ir/checked.h"
#include "ir/error.h"

namespace boxwright {
namespace {

Polynomial::Monomial factors_of(const Expr& e) { return e->op == ExprOp::product ? e->args : Polynomial::Monomial{e}; }

}  // namespace

Polynomial::Polynomial(const Expr& e) {
  if (e->op != ExprOp::constant && e->op != ExprOp::sum) {
    add(factors_of(e), 1);
    return;
  }
  add(Monomial{}, e->number.i);
  for (size_t i = 0; i < e->args.size(); ++i) add(factors_of(e->args[i]), e->coefficients[i]);
}

void Polynomial::add(const Monomial& monomial, int64_t coefficient) {
  const auto term = terms_.try_emplace(monomial, 0).first;
  term->second = checked_add(term->second, coefficient);
  if (term->second == 0) terms_.erase(term);
}

void Polynomial::add(const Polynomial& other, int64_t scale) {
  for (const auto& [monomial, coefficient] : other.terms_) add(monomial, checked_mul(coefficient, scale));
}

Polynomial Polynomial::times(const Polynomial& other) const {
  // Multiplying out is exponential, so a few lines of a file could otherwise fill the memory.
  constexpr size_t kMostTerms = 1 << 14;
  constexpr size_t kHighestDegree = 64;
  if (terms_.size() * other.terms_.size() > kMostTerms) unsupported("size arithmetic has too many terms");
  Polynomial result;
  for (const auto& [left, left_coefficient] : terms_) {
    for (const auto& [right, right_coefficient] : other.terms_) {
      if (left.size() + right.size() > kHighestDegree) unsupported("size arithmetic has too many factors");
      Monomial merged;
      std::merge(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(merged));
      result.add(merged, checked_mul(left_coefficient, right_coefficient));
    }
  }
  return result;
}

std::optional<Polynomial> Polynomial::divided_by(const Polynomial& divisor) const {
  if (divisor.terms_.empty()) return std::nullopt;
  const auto& [lead, lead_coefficient] = *divisor.terms_.begin();
  Polynomial quotient;
  Polynomial rest = *this;
  while (!rest.terms_.empty()) {
    const auto& [monomial, coefficient] = *rest.terms_.begin();
    const int64_t scale = checked_floor_div(coefficient, lead_coefficient);
    if (checked_mul(scale, lead_coefficient) != coefficient || !std::ranges::includes(monomial, lead)) {
      return std::nullopt;
    }
    Monomial factors;
    std::ranges::set_difference(monomial, lead, std::back_inserter(factors));
    Polynomial step;
    step.add(factors, scale);
    quotient.add(step);
    rest.add(step.times(divisor), -1);
  }
  return quotient;
}

Expr Polynomial::to_expr() const {
  ExprNode sum{.op = ExprOp::sum};
  for (const auto& [monomial, coefficient] : terms_) {
    if (monomial.empty()) {
      sum.number.i = coefficient;
    } else {
      sum.args.push_back(monomial.size() == 1 ? monomial[0] : Expr::raw({.op = ExprOp::product, .args = monomial}));
      sum.coefficients.push_back(coefficient);
    }
  }
  if (sum.args.empty()) return sum.number.i;
  if (sum.number.i == 0 && sum.coefficients == std::vector<int64_t>{1}) return sum.args[0];
  return Expr::raw(std::move(sum));
}

}  // namespace boxwright
