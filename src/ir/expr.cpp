// The simplifier: every expression is made here, in its simplest known form.
#include "ir/expr.h"

#include <algorithm>
#include <exception>
#include <numeric>
#include <unordered_map>

#include "ir/checked.h"
#include "ir/error.h"
#include "ir/polynomial.h"

namespace boxwright {
namespace {

constexpr int kProofDepth = 4;

bool any_real(const Expr& a, const Expr& b) { return a->type == ExprType::real || b->type == ExprType::real; }
Expr as_integer(const Expr& e) { return convert(e, ExprType::integer); }
Expr as_real(const Expr& e) { return convert(e, ExprType::real); }

/// A node as given, or its value if the operands are constants.
Expr make(ExprOp op, ExprType type, std::vector<Expr> args) {
  ExprNode node{.op = op, .type = type, .args = std::move(args)};
  if (!std::ranges::all_of(node.args, &Expr::is_constant)) return Expr::raw(std::move(node));
  std::vector<Number> values(node.args.size());
  std::ranges::transform(node.args, values.begin(), [](const Expr& arg) { return arg->number; });
  return Expr::constant(type, compute(node, values));
}

Expr on_reals(ExprOp op, const Expr& a, const Expr& b, ExprType type = ExprType::real) {
  return make(op, type, {as_real(a), as_real(b)});
}

Expr commutative(ExprOp op, ExprType type, const Expr& a, const Expr& b) {
  return a < b ? make(op, type, {b, a}) : make(op, type, {a, b});
}

Expr sum(const Expr& a, const Expr& b, int64_t sign) {
  Polynomial result(as_integer(a));
  result.add(Polynomial(as_integer(b)), sign);
  return result.to_expr();
}

/// Whether e >= 0 follows from ranges, after weakening terms by what bounds them.
bool provably_non_negative(const Expr& e, int depth = kProofDepth) {
  if (e->range.low >= 0) return true;
  if (depth == 0 || e->range.high < 0) return false;
  const Polynomial polynomial(e);
  for (const auto& [monomial, coefficient] : polynomial.terms()) {
    if (monomial.size() != 1) continue;
    const Expr& term = monomial[0];
    std::vector<Expr> weaker;
    if (term->op == (coefficient < 0 ? ExprOp::minimum : ExprOp::maximum)) weaker = term->args;
    if (coefficient < 0 && term->bound) weaker = {*term->bound};
    for (const Expr& limit : weaker) {
      if (provably_non_negative(e + (limit - term) * coefficient, depth - 1)) return true;
    }
    if (!weaker.empty()) return false;  // Trying the other terms first would take exponential time.
  }
  return false;
}

bool provably_at_most(const Expr& a, const Expr& b) {
  if (a->range.high <= b->range.low) return true;
  // A constant near the limits of int64 could overflow the difference.
  const auto is_huge = [](const Expr& e) { return e.is_constant() && e->range.low != e->range.high; };
  return !is_huge(a) && !is_huge(b) && provably_non_negative(b - a);
}

Expr floor_div_by_constant(const Expr& a, int64_t divisor) {
  Polynomial quotient;
  Polynomial rest;
  int64_t common = divisor;
  const Polynomial dividend(a);
  for (const auto& [monomial, coefficient] : dividend.terms()) {
    const int64_t whole = monomial.empty() || coefficient % divisor == 0 ? checked_floor_div(coefficient, divisor) : 0;
    quotient.add(monomial, whole);
    rest.add(monomial, coefficient - checked_mul(whole, divisor));
    if (!monomial.empty()) common = std::gcd(common, coefficient % divisor);
  }

  const Expr remainder = rest.to_expr();
  if (remainder->range.low >= 0 && remainder->range.high < static_cast<double>(divisor)) return quotient.to_expr();
  if (common > 1 && common < divisor) {
    return quotient.to_expr() + floor_div(floor_div(remainder, common), divisor / common);
  }
  if (remainder != a) return quotient.to_expr() + floor_div(remainder, divisor);  // It may merge now.
  return make(ExprOp::floor_div, ExprType::integer, {a, divisor});
}

/// (x // a + k) // b is (x + k·a) // (a·b), which keeps a chain of strided layers one division deep.
std::optional<Expr> merge_divisions(const Expr& a, int64_t divisor) {
  const Expr inner = a->op == ExprOp::sum ? a - a->number.i : a;
  if (inner->op != ExprOp::floor_div || inner->args[1].as_int().value_or(0) <= 0) return std::nullopt;
  return floor_div(inner->args[0] + (a - inner) * inner->args[1], inner->args[1] * divisor);
}

Expr extreme(ExprOp op, const Expr& left, const Expr& right) {
  if (any_real(left, right)) return on_reals(op, left, right);
  const Expr a = as_integer(left);
  const Expr b = as_integer(right);
  if (provably_at_most(a, b)) return op == ExprOp::minimum ? a : b;
  if (provably_at_most(b, a)) return op == ExprOp::minimum ? b : a;
  return commutative(op, ExprType::integer, a, b);
}

Expr connective(ExprOp op, bool decisive, const Expr& left, const Expr& right) {
  const Expr a = convert(left, ExprType::boolean);
  const Expr b = convert(right, ExprType::boolean);
  if (a.is_constant()) return a.is_true() == decisive ? a : b;
  if (b.is_constant()) return b.is_true() == decisive ? b : a;
  return a == b ? a : commutative(op, ExprType::boolean, a, b);
}

size_t arity_of(ExprOp op) {
  if (op == ExprOp::select) return 3;
  const bool unary = op == ExprOp::to_real || op == ExprOp::to_integer || op == ExprOp::negation ||
                     (op >= ExprOp::real_floor && op <= ExprOp::real_sqrt);
  return unary ? 1 : 2;
}

/// As in evaluating, a part that turns out not to matter to `select`, `both` or `either` may divide by zero.
class Substitution {
 public:
  explicit Substitution(const std::function<std::optional<Expr>(const Expr&)>& replacement)
      : replacement_(replacement) {}

  Expr of(const Expr& e) {
    if (e.is_constant()) return e;
    if (e.is_symbol()) return replacement_(e).value_or(e);
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    const auto decided = by_one_part(e);
    return done_.emplace(e, decided ? *decided : by_all_parts(e)).first->second;
  }

 private:
  std::optional<Expr> by_one_part(const Expr& e) {
    if (e->op == ExprOp::select) {
      const Expr condition = convert(of(e->args[0]), ExprType::boolean);
      if (condition.is_constant()) return convert(of(e->args[condition.is_true() ? 1 : 2]), e->type);
    }
    if (e->op != ExprOp::both && e->op != ExprOp::either) return std::nullopt;
    if (const auto found = failures_.find(e); found != failures_.end()) std::rethrow_exception(found->second);
    const Expr decisive = Expr::boolean(e->op == ExprOp::either);
    std::exception_ptr failure;
    for (const Expr& arg : e->args) {
      try {
        if (of(arg) == decisive) return decisive;
      } catch (const Error& error) {
        if (error.kind != ErrorKind::input) throw;
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failures_[e] = failure);
    return std::nullopt;
  }

  Expr by_all_parts(const Expr& e) {
    std::vector<Expr> args(e->args.size());
    std::ranges::transform(e->args, args.begin(), [this](const Expr& arg) { return of(arg); });
    if (args == e->args) return e;
    if (e->op == ExprOp::sum) {
      return std::inner_product(args.begin(), args.end(), e->coefficients.begin(), Expr(e->number.i));
    }
    if (e->op == ExprOp::product) return std::accumulate(args.begin(), args.end(), Expr(1), std::multiplies());
    return apply_op(e->op, args);
  }

  const std::function<std::optional<Expr>(const Expr&)>& replacement_;
  std::unordered_map<Expr, Expr, ExprHash> done_;
  std::unordered_map<Expr, std::exception_ptr, ExprHash> failures_;
};

}  // namespace

Expr operator+(const Expr& a, const Expr& b) {
  return any_real(a, b) ? on_reals(ExprOp::real_add, a, b) : sum(a, b, 1);
}

Expr operator-(const Expr& a, const Expr& b) {
  return any_real(a, b) ? on_reals(ExprOp::real_sub, a, b) : sum(a, b, -1);
}

Expr operator-(const Expr& a) { return a * -1; }

Expr operator*(const Expr& a, const Expr& b) {
  if (any_real(a, b)) return on_reals(ExprOp::real_mul, a, b);
  return Polynomial(as_integer(a)).times(Polynomial(as_integer(b))).to_expr();
}

Expr floor_div(const Expr& left, const Expr& right) {
  if (any_real(left, right)) unsupported("floor division of a float that depends on a size");
  const Expr a = as_integer(left);
  const Expr b = as_integer(right);
  if (const int64_t divisor = b.as_int().value_or(0); divisor > 0 && !a.is_constant()) {
    const auto merged = merge_divisions(a, divisor);
    return merged ? *merged : floor_div_by_constant(a, divisor);
  }
  if (!b.is_constant()) {
    if (const auto quotient = Polynomial(a).divided_by(Polynomial(b))) return quotient->to_expr();
  }
  return make(ExprOp::floor_div, ExprType::integer, {a, b});
}

// In this form the digits of a flat index cancel when they are put together again.
Expr mod(const Expr& a, const Expr& b) { return a - floor_div(a, b) * b; }

Expr minimum(const Expr& a, const Expr& b) { return extreme(ExprOp::minimum, a, b); }
Expr maximum(const Expr& a, const Expr& b) { return extreme(ExprOp::maximum, a, b); }

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  const ExprType type = then->type == otherwise->type ? then->type
                        : any_real(then, otherwise)   ? ExprType::real
                                                      : ExprType::integer;
  const Expr test = convert(condition, ExprType::boolean);
  if (test.is_constant() || then == otherwise) return convert(test.is_true() ? then : otherwise, type);
  if (type == ExprType::boolean) {
    // `c and x` in Python gives c itself where that is false.
    const auto given = [&](const Expr& side, bool holds) {
      return side == test || side == negation(test) ? Expr::boolean((side == test) == holds) : side;
    };
    if (given(then, true) == given(otherwise, false)) return given(then, true);
  }
  return make(ExprOp::select, type, {test, convert(then, type), convert(otherwise, type)});
}

Expr convert(const Expr& a, ExprType type) {
  if (a->type == type) return a;
  if (type == ExprType::boolean) return negation(equal(a, 0));
  if (a->type == ExprType::boolean) return convert(select(a, 1, 0), type);
  return make(type == ExprType::real ? ExprOp::to_real : ExprOp::to_integer, type, {a});
}

Expr equal(const Expr& left, const Expr& right) {
  if (any_real(left, right)) return on_reals(ExprOp::equal, left, right, ExprType::boolean);
  const Expr a = as_integer(left);
  const Expr b = as_integer(right);
  if (a == b) return Expr::boolean(true);
  if (provably_at_most(a, b) && provably_at_most(b, a)) return Expr::boolean(true);
  if (less_equal(a, b).is_false() || less_equal(b, a).is_false()) return Expr::boolean(false);
  return commutative(ExprOp::equal, ExprType::boolean, a, b);
}

Expr less(const Expr& a, const Expr& b) {
  return any_real(a, b) ? on_reals(ExprOp::less, a, b, ExprType::boolean) : negation(less_equal(b, a));
}

Expr less_equal(const Expr& left, const Expr& right) {
  if (any_real(left, right)) return on_reals(ExprOp::less_equal, left, right, ExprType::boolean);
  const Expr a = as_integer(left);
  const Expr b = as_integer(right);
  if (!a.is_constant() || !b.is_constant()) {
    if (provably_at_most(a, b)) return Expr::boolean(true);
    if (b->range.high < 0x1p52 || !b.is_constant()) {
      if (provably_at_most(b + 1, a)) return Expr::boolean(false);
    }
  }
  return make(ExprOp::less_equal, ExprType::boolean, {a, b});
}

Expr negation(const Expr& a) {
  const Expr truth = convert(a, ExprType::boolean);
  return truth->op == ExprOp::negation ? truth->args[0] : make(ExprOp::negation, ExprType::boolean, {truth});
}

Expr both(const Expr& a, const Expr& b) { return connective(ExprOp::both, false, a, b); }
Expr either(const Expr& a, const Expr& b) { return connective(ExprOp::either, true, a, b); }

Expr apply_op(ExprOp op, const std::vector<Expr>& args) {
  if (args.size() != arity_of(op)) bad_input(name_of(op), ": expected ", arity_of(op), " operands, got ", args.size());
  const Expr& a = args.front();
  const Expr& b = args.back();
  switch (op) {
    case ExprOp::floor_div:
      return floor_div(a, b);
    case ExprOp::minimum:
    case ExprOp::maximum:
      return extreme(op, a, b);
    case ExprOp::select:
      return select(a, args[1], b);
    case ExprOp::to_real:
      return as_real(a);
    case ExprOp::to_integer:
      return as_integer(a);
    case ExprOp::equal:
      return equal(a, b);
    case ExprOp::less:
      return less(a, b);
    case ExprOp::less_equal:
      return less_equal(a, b);
    case ExprOp::negation:
      return negation(a);
    case ExprOp::both:
      return both(a, b);
    case ExprOp::either:
      return either(a, b);
    default:
      ensure(op >= ExprOp::real_add, "cannot apply ", name_of(op));
      return args.size() == 1 ? make(op, ExprType::real, {as_real(a)}) : on_reals(op, a, b);
  }
}

Expr substitute(const Expr& e, const std::function<std::optional<Expr>(const Expr&)>& replacement) {
  return Substitution(replacement).of(e);
}

}  // namespace boxwright
