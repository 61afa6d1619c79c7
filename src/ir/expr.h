// Size expressions: immutable trees over symbols, of integers, reals (doubles) and booleans.
//
// Integer arithmetic is kept as a canonical polynomial, so equal sizes usually compare equal. Real arithmetic is
// only ever replayed: floor(h * (800 / h)) is 799 for h = 305, and a pixel changes the detections.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/number.h"

namespace boxwright {

enum class ExprType : uint8_t { integer, real, boolean };

enum class ExprOp : uint8_t {
  constant,
  symbol,
  sum,      // number + Σ coefficients[i] · args[i]
  product,  // Of two or more integers, none a constant, sum or product.
  floor_div,
  minimum,
  maximum,
  select,
  to_real,
  to_integer,  // Truncates.
  real_add,
  real_sub,
  real_mul,
  real_div,
  real_pow,
  real_floor,
  real_ceil,
  real_round,
  real_sqrt,
  equal,
  less,  // Reals only: integers use less_equal.
  less_equal,
  negation,
  both,
  either,
};

/// Bounds on a value. Either end may be infinite.
struct Interval {
  double low;
  double high;
};

struct ExprNode;

class Expr {
 public:
  Expr() : Expr(int64_t{0}) {}
  Expr(int64_t value);
  template <std::integral Integer>
  Expr(Integer value) : Expr(static_cast<int64_t>(value)) {}
  Expr(double) = delete;  // Say Expr::real.

  static Expr real(double value);
  static Expr boolean(bool value);
  static Expr constant(ExprType type, Number value);

  /// A symbol that is never negative, and at most `bound` if one is given. Its `id` alone identifies it.
  static Expr size_symbol(int64_t id, const std::optional<Expr>& bound = std::nullopt);
  /// A symbol that may take any value of its type.
  static Expr free_symbol(int64_t id, ExprType type);

  /// Wraps `node` as it is, filling in what is derived. Only the simplifier should need it.
  static Expr raw(ExprNode node);

  const ExprNode* operator->() const { return node_.get(); }

  bool is_constant() const;
  bool is_symbol() const;
  bool is_true() const;
  bool is_false() const;
  /// The value of an integer or boolean constant.
  std::optional<int64_t> as_int() const;
  /// The value of a constant of any type.
  std::optional<double> as_real() const;

  /// Structural: sizes that are equal for a reason the simplifier does not see compare as different.
  friend bool operator==(const Expr& a, const Expr& b) { return (a <=> b) == 0; }
  friend std::strong_ordering operator<=>(const Expr& a, const Expr& b);

 private:
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  ExprOp op = ExprOp::constant;
  ExprType type = ExprType::integer;
  Number number;  // A constant's value, a symbol's id, or a sum's constant term.
  std::vector<Expr> args;
  std::vector<int64_t> coefficients;
  std::optional<Expr> bound;  // A size symbol's upper bound.

  Interval range{};
  int depth = 0;
  uint64_t hash = 0;
  std::vector<int64_t> symbols;  // The ids that occur, sorted.
};

struct ExprHash {
  size_t operator()(const Expr& e) const { return e->hash; }
};

// As in Python, an integer beside a real becomes a real, and a boolean counts as an integer.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
Expr floor_div(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr convert(const Expr& a, ExprType type);

Expr equal(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr negation(const Expr& a);
Expr both(const Expr& a, const Expr& b);
Expr either(const Expr& a, const Expr& b);

/// Any op from floor_div on, simplified. A wrong number of operands is an error.
Expr apply_op(ExprOp op, const std::vector<Expr>& args);
std::string_view name_of(ExprOp op);
std::optional<ExprOp> expr_op_named(std::string_view name);

/// `e` with each symbol for which `replacement` gives something replaced.
Expr substitute(const Expr& e, const std::function<std::optional<Expr>(const Expr&)>& replacement);

/// The value of `node`, given its operands'. Overflow and division by zero are input errors.
Number compute(const ExprNode& node, std::span<const Number> args);

std::ostream& operator<<(std::ostream& out, const Expr& e);

}  // namespace boxwright
